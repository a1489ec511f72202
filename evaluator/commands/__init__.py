"""The public functions. Each checks its settings, chooses suites and remedies, and calls the runner."""
