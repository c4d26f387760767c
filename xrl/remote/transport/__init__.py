"""Moves messages between processes, and knows nothing of actors. Private."""
