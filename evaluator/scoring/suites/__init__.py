"""Benchmarks. Each is one `Suite`, which holds all that is particular to it."""
