"""The embedded engine, which runs transformers models in this process, or split over several devices."""
