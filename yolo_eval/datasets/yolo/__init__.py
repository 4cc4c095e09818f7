"""Labels in YOLO's txt files."""
