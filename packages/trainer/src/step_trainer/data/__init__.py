"""What training reads: pair files, the source of each step's batch, and micro-batches."""
