"""The user's own data: sets of items, streams and shards, and how items become a batch."""
