"""Makes a checkout, and keeps it like a clone of the user's."""
