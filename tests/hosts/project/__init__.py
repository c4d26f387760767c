"""The project that a lab gives to its client. No other host has these files on its path."""
