"""Token ids in, log-probabilities out. Knows nothing about bias, and imports without polars and Ray."""
