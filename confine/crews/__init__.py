"""Crew files, and the MCP tools of a lead that delegates."""
