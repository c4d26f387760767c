"""Pickling. The master and the worker must never import it. Private."""
