"""A model: its network, its prefix vectors, its tokenizer and its card, saved and loaded."""
