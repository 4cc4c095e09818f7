"""The validation loop, its tasks, and the commands built on them."""
