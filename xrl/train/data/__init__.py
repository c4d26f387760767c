"""Datasets: their formats on disk, and the checks that turn one into a rollout."""
