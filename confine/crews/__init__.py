"""Many workers at once: crew files, checkouts, hidden checks and the tools for a lead."""
