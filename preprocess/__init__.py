"""Data sources, and the Ray tasks that turn them into shards."""
