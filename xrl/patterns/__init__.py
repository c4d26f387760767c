"""Ways to use actors together. They are built on the public API alone."""
