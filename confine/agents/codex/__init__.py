"""Codex, which is refused as a worker. Its conversations are still closed to the others."""
