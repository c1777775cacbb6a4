"""Finding the limits that nobody has stated, from which calls pass and which are turned away."""
