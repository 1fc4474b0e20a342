"""GitHub, reached through the user's own `gh`. All that comes from there is untrusted text."""
