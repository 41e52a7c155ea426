"""The training loop: gradients, optimizers, processes, checkpoints and logs."""
