"""Which attention heads read the prefix, and what masking them costs. See docs/analysis.md."""
