"""The parts of the FastMCP adapter."""
