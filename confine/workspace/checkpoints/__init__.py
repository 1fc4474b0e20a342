"""Keeps a worker's files and commits at each turn, and puts them back."""
