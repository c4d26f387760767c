"""Settings: their types and defaults, their checks, and the files that hold them."""
