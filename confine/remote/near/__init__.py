"""The side of a connection that has the user, and trusts nothing that comes back."""
