"""What `export` writes beside the weights: a tokenizer for stock transformers, and a model card."""
