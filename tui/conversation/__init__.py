"""A window onto a journal, read as a conversation."""
