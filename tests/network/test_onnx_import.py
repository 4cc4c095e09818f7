"""The quick import of onnx's messages rests on a private module."""

import pytest
from support import DEMO_WEIGHTS

from yolo_eval.network import to_onnx
from yolo_eval.network.load import load_network


@pytest.mark.parametrize("private_module", ["onnx.moved_away", "onnx.onnx_data_pb2"])
def test_the_model_is_the_same_without_it(monkeypatch, private_module):
    graph = load_network(DEMO_WEIGHTS).graph
    expected = to_onnx.to_onnx(graph)
    monkeypatch.setattr(to_onnx, "_MESSAGES_MODULE", private_module)
    to_onnx._model_class.cache_clear()
    assert to_onnx.to_onnx(graph) == expected
