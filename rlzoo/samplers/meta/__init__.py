"""Sampling for meta-learners: whole episodes in many tasks, each task with its own parameters."""
