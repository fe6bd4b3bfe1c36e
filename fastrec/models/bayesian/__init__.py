"""Bayesian factorisation."""
