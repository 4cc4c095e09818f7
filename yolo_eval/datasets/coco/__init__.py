"""Labels and truth in a COCO JSON."""
