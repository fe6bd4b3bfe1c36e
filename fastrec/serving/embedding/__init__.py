"""Scores that are dot products of vectors, and vectors for ids that a fit did not see."""
