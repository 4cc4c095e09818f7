"""From a checkpoint to inert data to a graph, and that graph as torch and as ONNX."""
