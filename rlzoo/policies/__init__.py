"""A policy in a user's hands: its actions, and what it thinks of them."""
