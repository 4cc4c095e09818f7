"""`score`: saved predictions against the truth, without a model."""
