"""A run as a whole: its configuration, its specification, its folder and its scores."""
