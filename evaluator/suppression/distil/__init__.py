"""Distil a model's own counterfactual average into a LoRA adapter."""
