"""The built-in strategies. Each is a function of a `Board`, as a plugin's is."""
