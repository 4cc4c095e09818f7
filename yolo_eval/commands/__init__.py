"""The commands other than a plain validation, each with its own readers, result and output."""
