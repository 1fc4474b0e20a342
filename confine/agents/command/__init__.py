"""A shell line."""
