"""Exports of the demo's model, sound and with one known fault each."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import DEMO_WEIGHTS as DEMO

from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.runtimes.onnx_runtime import import_onnxruntime
from yolo_eval.commands.compare.run import compare
from yolo_eval.commands.export.quantise import Calibration
from yolo_eval.commands.export.run import InputShape, export_model
from yolo_eval.core.settings import Settings
from yolo_eval.network.load import load_network

SIDE = 256


def demo_export(height=SIDE, width=SIDE, batch=1, dynamic=False):
    return export_model(load_network(DEMO), InputShape(batch, height, width, dynamic))


def saved(model, path):
    onnx.save(model, path)
    return path


def compared(*weights, data="demo.yaml", layers=False, tolerance=None, max_drops=(), **flags):
    settings = Settings(weights=weights, data=data, **flags)
    return compare(settings, layers=layers, tolerance=tolerance, max_drops=max_drops)


def edit_weights(model, name, change):
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    values = change(numpy_helper.to_array(tensor).copy())
    tensor.CopyFrom(numpy_helper.from_array(np.ascontiguousarray(values, np.float32), name))
    return model


def after_output(model, operator, *constant):
    """`model` with one more operator on its rows."""
    model.graph.node[-1].output[0] = "sound"
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(values), "fault") for values in constant)
    model.graph.node.append(helper.make_node(operator, ["sound", *["fault"] * len(constant)], ["output0"]))
    return model


def mix_columns(model, first, block):
    """`model` with the columns from `first` on multiplied by the matrix `block`."""
    matrix = np.eye(model.graph.output[0].type.tensor_type.shape.dim[2].dim_value)
    matrix[first : first + len(block), first : first + len(block)] = block
    return after_output(model, "MatMul", matrix)


def quantise_everything(source, target, side=SIDE, **options):
    """ONNX Runtime's quantiser as its tutorials call it, on the decoding too."""
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    class Reader:
        batches = Calibration(Settings(data="demo.yaml", count=4)).inputs((side, side), Metadata(), "detect")

        def get_next(self):
            return next(({"images": batch} for batch in self.batches), None)

    quantize_static(source, target, Reader(), activation_type=QuantType.QUInt8, **options)
    return target
