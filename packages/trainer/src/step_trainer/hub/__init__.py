"""Models by their names and in their folders: loading, the models in the package, and compressing."""
