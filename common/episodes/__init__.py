"""Whole episodes: who plays them, and what they score."""
