"""Copies the files that actors wrote to this host, for `xrl fetch` and `output_dir`."""
