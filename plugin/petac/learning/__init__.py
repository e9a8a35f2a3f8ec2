"""The training loop, the model store and the promotion gate."""
