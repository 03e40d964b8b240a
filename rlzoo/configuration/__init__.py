"""Gin files to components, and components back to a gin file."""
