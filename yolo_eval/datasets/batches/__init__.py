"""From samples to the pixels that a model is given."""
