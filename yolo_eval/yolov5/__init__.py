"""What stands in for YOLOv5's Python interface: `run()`, its hooks and loader, and `DetectMultiBackend`."""
