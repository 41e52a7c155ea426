"""The side of decoding that knows only token ids: drafts, and each input's search."""
