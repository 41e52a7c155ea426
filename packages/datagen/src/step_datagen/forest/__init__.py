"""Many trees as NumPy arrays: reading them, sampling rules and applying them."""
