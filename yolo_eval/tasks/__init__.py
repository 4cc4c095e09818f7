"""What differs between detection, segmentation and classification, in a module for each."""
