"""Edit rules: small changes to the phrases that a pattern chooses, which leave the rest a copy."""
