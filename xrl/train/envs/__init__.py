"""Builds the env that a user named, and gives each kind of env one interface."""
