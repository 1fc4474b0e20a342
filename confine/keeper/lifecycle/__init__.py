"""A worker's life cycle: `phase` has the values, `step` the moves between them, and `stored` keeps the result."""
