"""Binary masks as runs of pixels, and COCO's run-length encoding."""
