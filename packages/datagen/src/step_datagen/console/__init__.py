"""What all commands share: flags made from settings, error reporting and progress."""
