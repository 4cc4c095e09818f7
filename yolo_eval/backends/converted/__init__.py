"""Converted models, which are all files but checkpoints, and the recognition of what their outputs mean."""
