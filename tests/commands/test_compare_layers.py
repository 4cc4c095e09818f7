"""`compare --layers`: the formulas, and finding a checkpoint's layers in other exporters' files."""

import math

import numpy as np
import onnx
import pytest
from conversions import DEMO, compared, demo_export, edit_weights, quantise_everything, saved

from yolo_eval.commands.compare import layers as layers_module
from yolo_eval.commands.compare.layers import Sums
from yolo_eval.commands.compare.result import Tolerance
from yolo_eval.commands.export.run import export
from yolo_eval.core.settings import Settings
from yolo_eval.network.load import load_network

OUTPUTS = ["output: boxes", "output: objectness", "output: class scores"]


def layers(*weights, count=2, **flags):
    return compared(*weights, layers=True, count=count, **flags).differences[0].layers


def names(found):
    return [each.tensor for each in found.tensors]


def layer_names(checkpoint):
    return [node.name for node in load_network(checkpoint).graph.nodes]


def similarity(converted, original):
    sums = Sums()
    for parts in zip(converted, original, strict=True):
        sums.add(*map(np.float32, parts))
    return sums.similarity("")


def test_the_similarities_follow_their_definitions_over_several_images():
    random = np.random.default_rng(0)
    y = random.normal(3, 1, (3, 100_000)).astype(np.float32)
    x = (y + random.normal(0.2, 0.5, y.shape)).astype(np.float32)
    found, (x, y), norm = similarity(x, y), np.float64([x.ravel(), y.ravel()]), np.linalg.norm
    assert found.cosine == pytest.approx(x @ y / norm(x) / norm(y))
    assert found.euclidean == pytest.approx(1 - norm(x - y) / norm((x + y) / 2))
    assert found.sqnr_db == pytest.approx(10 * np.log10(y.var() / (x - y).var()))


def test_zeros_and_nan_have_defined_similarities():
    same, lost, broken = (similarity([x], [y]) for x, y in (([0, 0], [0, 0]), ([0, 0], [1, 2]), ([np.nan, 1], [1, 1])))
    assert (same.cosine, same.euclidean, same.sqnr_db) == (1, 1, math.inf)
    assert (lost.cosine, lost.euclidean, lost.sqnr_db) == (0, -1, 0)
    assert not broken.meets(Tolerance(-1, -1))


@pytest.mark.parametrize("shape", [{}, {"batch": 3, "height": 128}, {"dynamic": True}])
def test_the_first_tensor_below_the_tolerance_is_the_damaged_layer(tmp_path, shape):
    model = edit_weights(demo_export(**shape), "model.5.cv2.conv.weight", lambda weight: weight * 1.1)
    found = layers(DEMO, saved(model, tmp_path / "damaged.onnx"), imgsz=128)
    assert names(found) == [*layer_names(DEMO), *OUTPUTS]
    assert found.first_below.tensor == "model.5.cv2.conv"
    assert all(each.sqnr_db > 100 for each in found.tensors[: found.tensors.index(found.first_below)])


def test_two_onnx_files_share_more_than_layers_but_no_name_that_only_coincides(tmp_path):
    fixed = saved(demo_export(), tmp_path / "fixed.onnx")
    dynamic = saved(demo_export(dynamic=True), tmp_path / "dynamic.onnx")  # its decoding is numbered otherwise
    same, other = layers(fixed, fixed), layers(fixed, dynamic)
    assert len(same.tensors) == len(onnx.load(fixed).graph.node) + 3 * 2 - 1 + len(OUTPUTS)  # a Split has 3 outputs
    assert len(layer_names(DEMO)) + len(OUTPUTS) < len(other.tensors) < len(same.tensors)
    assert min(each.sqnr_db for each in other.tensors) > 100


def test_layers_are_found_in_a_file_whose_nodes_are_out_of_order(tmp_path):
    model = demo_export()
    model.graph.node.append(model.graph.node.pop(0))  # as ONNX Runtime's converter to FP16 leaves its casts
    assert names(layers(DEMO, saved(model, tmp_path / "m.onnx"))) == [*layer_names(DEMO), *OUTPUTS]


def test_a_large_network_is_read_in_several_passes_with_the_same_figures(tmp_path, monkeypatch):
    path = saved(edit_weights(demo_export(), "model.1.conv.weight", lambda weight: weight * 1.1), tmp_path / "m.onnx")
    whole = layers(DEMO, path)
    monkeypatch.setattr(layers_module, "VALUES_AT_ONCE", 500_000)
    parts = layers(DEMO, path)
    assert names(parts) == names(whole)
    assert [each.euclidean for each in parts.tensors] == pytest.approx([each.euclidean for each in whole.tensors])


@pytest.mark.parametrize(("file", "least"), [("yolov5n.onnx", 0.9999), ("yolov5n-fp16.onnx", 0.97)])
def test_every_layer_is_found_in_torchs_export(shared, file, least):
    checkpoint = shared / "weights" / "yolov5n.pt"
    found = layers(checkpoint, shared / "weights" / file, data=shared / "datasets" / "coco.yaml")
    assert names(found) == [*layer_names(checkpoint), *OUTPUTS]
    assert min(each.euclidean for each in found.tensors) > least


def test_an_old_export_with_numbered_tensors_still_shows_its_convolutions(tmp_path):
    model = demo_export()
    numbers = {
        output: str(at) for at, output in enumerate(name for node in model.graph.node[:-1] for name in node.output)
    }
    for tensors in (each for node in model.graph.node for each in (node.input, node.output)):
        tensors[:] = [numbers.get(name, name) for name in tensors]
    found = layers(DEMO, saved(model, tmp_path / "old.onnx"))
    assert names(found) == [name for name in layer_names(DEMO) if name.endswith(".conv") or "18.m" in name] + OUTPUTS
    assert found.first_below is None


@pytest.mark.parametrize("style", ["QDQ", "QOperator", "dynamic"])
def test_layers_are_read_as_quantised_in_each_style_of_onnx_runtime(tmp_path, style):
    source, target = saved(demo_export(), tmp_path / "float.onnx"), tmp_path / "int8.onnx"
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic

    if style == "dynamic":
        quantize_dynamic(source, target, weight_type=QuantType.QUInt8)
    else:
        quantise_everything(source, target, quant_format=QuantFormat[style], per_channel=True)
    found = {each.tensor: each for each in layers(source, target).tensors}
    assert all(5 < found[name].sqnr_db < 60 for name in layer_names(DEMO))


def test_a_segmenter_and_a_classifier_show_their_own_outputs(tmp_path, shared):
    for weights, data, outputs in (
        ("yolov5n-seg-small.pt", "coco-seg.yaml", [*OUTPUTS, "output: mask coefficients", "output: prototypes"]),
        ("corn-cls.pt", "corn-cls", ["output: class probabilities"]),
    ):
        checkpoint = shared / "weights" / weights
        path = export(Settings(weights=checkpoint), (tmp_path / weights).with_suffix(".onnx"), size=(160, 160))
        (difference,) = compared(checkpoint, path, data=shared / "datasets" / data, layers=True, count=8).differences
        assert names(difference.layers)[-len(outputs) :] == outputs and difference.layers.first_below is None
        assert list(difference.changes) == (["top1"] if "cls" in weights else ["boxes", "masks"])
        for changes in difference.changes.values():
            assert changes.total("kept") > 0 == changes.total("lost") == changes.total("gained")


@pytest.mark.heavy
def test_a_tflite_files_rows_are_put_in_order_before_they_are_compared(shared):
    weights = shared / "weights"
    found = layers(weights / "yolov5n.pt", weights / "yolov5n-fp16.tflite", data=shared / "datasets" / "coco.yaml")
    assert names(found) == OUTPUTS and found.first_below is None


def test_a_tolerance_fails_where_nothing_can_be_compared(tmp_path):
    small, large = (saved(demo_export(side, side), tmp_path / f"{side}.onnx") for side in (128, 256))
    comparison = compared(large, small, tolerance=Tolerance(0, 0), count=4)
    assert not comparison.passed
    assert comparison.differences[0].causes[0].code == "different-input-size"


def test_weights_in_a_file_of_their_own_are_read_and_counted(tmp_path):
    onnx.save(demo_export(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (difference,) = compared(DEMO, tmp_path / "m.onnx", layers=True, count=2).differences
    assert difference.entry.size_bytes == sum(file.stat().st_size for file in tmp_path.iterdir())
    assert len(difference.layers.tensors) > len(OUTPUTS) and difference.layers.first_below is None
