"""Codex, driven through `codex app-server`, with a home of its own for each worker."""
