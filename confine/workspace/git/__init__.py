"""The repositories behind a checkout, and how git is run in them."""
