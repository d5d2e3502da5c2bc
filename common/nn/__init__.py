"""Parts of networks, and the optimiser."""
