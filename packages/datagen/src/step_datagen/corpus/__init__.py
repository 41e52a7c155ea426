"""The user's input files: finding them, reading each format, and cutting them into units."""
