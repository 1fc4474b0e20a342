"""Decisions: what is refused, and what a worker may touch. Nothing here starts a process."""
