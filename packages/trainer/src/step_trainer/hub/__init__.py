"""Models by their names and in their folders: loading, compressing, and those in the package."""
