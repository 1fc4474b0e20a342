"""Runs the user's git hooks, in a sandbox, on what crew commits and pushes."""
