"""`--engine nemo`: NeMo's real loaders, run without a model, each example traced to its row."""
