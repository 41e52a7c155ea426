"""The folders that `parse` and `generate` write: manifest, shards, and their readers."""
