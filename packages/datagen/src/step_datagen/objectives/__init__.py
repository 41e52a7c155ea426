"""What a model is trained on: instances from trees, denoising, and their splits."""
