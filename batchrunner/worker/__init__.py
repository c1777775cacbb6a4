"""The pool, HTTP, pacing and the user's functions: the only outgoing network."""
