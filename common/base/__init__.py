"""Errors, settings, command-line options, processes and the import of users' modules."""
