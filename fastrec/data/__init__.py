"""Containers: ratings and events, ids, sparse matrices, splits and features."""
