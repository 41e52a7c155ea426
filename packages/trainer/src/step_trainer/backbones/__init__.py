"""The model families. Only this folder knows what a network looks like inside."""
