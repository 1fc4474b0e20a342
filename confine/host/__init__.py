"""All that a client may do with workers."""
