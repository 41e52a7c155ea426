"""What training reads: the examples of each step, from instances, trees or pairs."""
