"""From users' text to a model's answers: the inputs, the searches and the outputs."""
