"""The built-in envs."""
