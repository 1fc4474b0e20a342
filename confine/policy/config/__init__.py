"""Reads the TOML files that people write: profiles and the list of hosts."""
