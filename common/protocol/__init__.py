"""All that crosses Redis: the encoding, the messages and the connection."""
