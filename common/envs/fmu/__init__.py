"""A functional mock-up unit as an env, through FMPy."""
