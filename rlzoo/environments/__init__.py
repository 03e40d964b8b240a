"""Making environments, and reading what they return."""
