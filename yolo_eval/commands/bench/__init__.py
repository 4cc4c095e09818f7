"""`bench`: one model on every installed engine."""
