"""Runs on disk: the folder, its checkpoints and its logs."""
