"""Ratings, their ids, and the ways to read them."""
