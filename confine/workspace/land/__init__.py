"""Takes work to the user's branch or to a forge, and the user's branch to a checkout."""
