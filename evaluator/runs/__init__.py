"""Plan a run, execute it, store it, resume it."""
