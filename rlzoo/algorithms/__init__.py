"""The built-in algorithms. They are found through entry points, like any other plugin."""
