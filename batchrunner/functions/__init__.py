"""The user's tools and checks, run where they can stall nobody."""
