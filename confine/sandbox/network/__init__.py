"""A worker's way out to the network, which runs in its keeper."""
