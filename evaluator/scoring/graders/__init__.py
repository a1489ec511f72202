"""Graders, which turn a reply into a value."""
