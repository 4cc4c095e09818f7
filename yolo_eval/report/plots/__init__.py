"""The pictures of a run folder."""
