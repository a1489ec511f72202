"""The search for a preamble."""
