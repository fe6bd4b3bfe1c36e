"""From a fitted model's arrays to predictions, lists, neighbours and updates."""
