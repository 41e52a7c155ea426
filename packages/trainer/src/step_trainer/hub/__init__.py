"""Models by their names and in their folders: loading, step-small, and exporting."""
