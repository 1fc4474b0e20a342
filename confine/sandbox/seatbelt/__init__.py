"""The macOS back end: a Seatbelt profile run through sandbox-exec."""
