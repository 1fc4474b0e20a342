"""Enforces a profile with the operating system's own sandbox, and reports what it blocks."""
