"""Looking at a finished folder: `show`, `export`, `stats` and `verify`."""
