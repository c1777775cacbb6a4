"""Results out: files, frames and scores."""
