"""Backends that run a checkpoint's graph, on torch or on a runtime that takes ONNX."""
