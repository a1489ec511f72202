"""Remedies on trial: what they are made from, the unseen data that judges them, and what the run keeps of that."""
