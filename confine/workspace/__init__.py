"""Checkouts, snapshots of their work, and landing it."""
