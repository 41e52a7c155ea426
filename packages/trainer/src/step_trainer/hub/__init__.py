"""Models by their names and in their folders: loading, those in the package, and exporting."""
