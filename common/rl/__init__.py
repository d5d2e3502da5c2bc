"""The Agent interface, and the maths of learning as pure functions."""
