"""Multi-agent path finding: a team on a grid must stand on all of its goals at once."""
