"""A mixed crew under random commands and faults. `scripts/soak` runs it for long, and `test_soak.py` briefly."""
