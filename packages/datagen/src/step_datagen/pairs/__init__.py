"""Users' files of sources and targets, and of inputs to predict from."""
