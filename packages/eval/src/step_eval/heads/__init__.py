"""Which heads read the prefix, and what masking them costs. See docs/reference/heads.md."""
