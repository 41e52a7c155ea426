"""Fine-tuning and testing models on tasks: the grid of runs, and their records."""
