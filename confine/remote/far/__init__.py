"""The side of a connection that has the workers: `crew serve`."""
