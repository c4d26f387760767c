"""A learner feeds one policy's experience to a learning rule from `xrl.algorithms`."""
