"""Whether a pre-trained model has learnt its objective, and whether it reads its rules."""
