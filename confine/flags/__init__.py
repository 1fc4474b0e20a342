"""Turns what the monitors see into flags."""
