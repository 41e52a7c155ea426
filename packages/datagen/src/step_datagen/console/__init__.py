"""What all commands share: flags made from settings, error reporting, progress and pages."""
