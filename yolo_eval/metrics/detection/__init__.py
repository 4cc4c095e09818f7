"""Metrics of detected objects, and the protocols that score them."""
