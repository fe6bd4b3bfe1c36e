"""The file formats: each module turns bytes into text or tables."""
