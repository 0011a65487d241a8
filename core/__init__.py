"""The shard format, storage, locks, settings, events and user-facing errors."""
