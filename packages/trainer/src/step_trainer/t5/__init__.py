"""Our own fast forward pass for T5."""
