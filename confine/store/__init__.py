"""The data folder: each worker's records, journal and lock."""
