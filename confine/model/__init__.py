"""Specs, events, statuses and errors: the plain values that every layer shares."""
