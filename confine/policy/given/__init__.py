"""What a worker is given: its rules, its home, its toolchains and its variables."""
