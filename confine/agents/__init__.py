"""How to start each kind of agent, and how to talk to it over its stdio."""
