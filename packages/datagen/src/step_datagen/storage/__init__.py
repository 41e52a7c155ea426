"""Files and folders, local or remote: atomic writes, locks, text, JSON, and resuming."""
