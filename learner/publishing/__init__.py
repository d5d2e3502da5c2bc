"""Weights for the actors, to act on and to evaluate."""
