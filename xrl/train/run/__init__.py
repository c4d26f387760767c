"""What surrounds any training: evaluation, checkpoints, metrics and signals."""
