"""Text in, answers out. A model turns queries into jobs for its engine, and knows nothing of any benchmark."""
