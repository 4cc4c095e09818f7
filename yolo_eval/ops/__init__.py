"""Array operations on boxes, heads and masks."""
