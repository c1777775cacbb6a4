"""The things that every other part speaks of: jobs, calls, steps, endpoints and money."""
