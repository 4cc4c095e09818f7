"""Several models on the same pixels: what the later ones lose against the first, and why."""
