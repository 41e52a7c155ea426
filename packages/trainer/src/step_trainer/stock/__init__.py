"""Any other model than T5, run through transformers itself, and LoRA."""
