"""The worker: starts, watches and cleans up after the jobs of one host. Private."""
