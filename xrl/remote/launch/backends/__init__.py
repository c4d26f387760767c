"""One backend for each scheduler. Private."""
