"""Measures models: `evaluate`, `compare` and `tune`."""
