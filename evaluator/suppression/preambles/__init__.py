"""Preambles: a few sentences before the input."""
