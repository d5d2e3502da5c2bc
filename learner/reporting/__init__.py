"""The run's status, and its history."""
