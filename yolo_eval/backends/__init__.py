"""Models behind one protocol, with a lazily imported module per runtime."""
