"""Reads a checkpoint as plain data, builds a graph from it, and translates that graph to torch or to ONNX."""
