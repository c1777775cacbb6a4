"""An endpoint's servers, and how each is reached: the only outgoing network."""
