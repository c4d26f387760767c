"""A flow is one way to spread training over actors."""
