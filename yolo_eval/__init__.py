"""Validate vision models: YOLOv5's val.py numbers, faster and safely."""

__version__ = "0.1.0"
