"""Named and synthetic data sets."""
