"""Running a model on sampled instances, with its attention watched or masked."""
