"""Models that score from item-to-item weights."""
