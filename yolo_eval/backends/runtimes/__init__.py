"""The libraries that run a converted model, one module each."""
