"""The parts of an export that are text and files: its tokenizer, its card and its check."""
