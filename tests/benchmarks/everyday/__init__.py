"""Everyday jobs on real tools, in a lived-in home: without crew, in the user's folder, and in a checkout."""
