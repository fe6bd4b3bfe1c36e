"""Autoencoders of a user's or an item's ratings."""
