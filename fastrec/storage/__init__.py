"""Model files and checkpoints, each written whole or not at all."""
