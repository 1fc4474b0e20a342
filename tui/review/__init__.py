"""A worker's change, read from a host a page at a time, and drawn as a diff."""
