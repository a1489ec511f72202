"""The engine that drives vLLM."""
