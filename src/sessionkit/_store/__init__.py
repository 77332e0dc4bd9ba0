"""What may happen to a session. It knows nothing about MCP."""
