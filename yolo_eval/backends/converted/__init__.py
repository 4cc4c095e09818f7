"""Converted models, and what their outputs mean."""
