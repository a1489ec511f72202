"""Readers that return typed records, the catalogue of pinned downloads, and the starter suite."""
