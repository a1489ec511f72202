"""Quantised checkpoints: what they are, which engine runs them, and how the tree engine reads them."""
