"""Training the embedded parser. This is the only part of step_datagen that needs torch."""
