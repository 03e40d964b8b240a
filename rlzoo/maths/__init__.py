"""Pure functions over tensors. Nothing here knows an algorithm, a space or an environment."""
