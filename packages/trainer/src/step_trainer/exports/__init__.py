"""A model for stock transformers or CTranslate2, with its tokenizer, its card and its check."""
