"""The process that trains the network and publishes its weights."""
