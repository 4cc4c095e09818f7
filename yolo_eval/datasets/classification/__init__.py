"""A classifier's labels: class folders, or a label file."""
