"""The life of a worker: its record on disk, its keeper, and the client that commands it."""
