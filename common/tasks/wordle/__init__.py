"""Wordle: find a five-letter word in six guesses."""
