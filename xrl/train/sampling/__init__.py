"""Plays envs with the policies, for rollouts and for evaluations."""
