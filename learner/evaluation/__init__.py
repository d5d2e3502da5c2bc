"""When to score the weights, and which of them to save."""
