"""A source of replies: the lines of a provider's batch. `stages.py` has an upload's life."""
