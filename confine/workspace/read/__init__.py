"""Reads the work in a checkout, without running anything that its worker wrote."""
