"""Observations, actions and masks as arrays. Nothing here knows an env or a process."""
