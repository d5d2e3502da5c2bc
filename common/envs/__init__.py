"""Gymnasium envs, adapted to the rows that agents read."""
