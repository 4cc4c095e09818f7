"""The one validation loop, what consumes its batches, and the ranks that share it."""
