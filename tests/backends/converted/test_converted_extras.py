"""Keypoints and angles reach the task in canvas pixels and radians, and the metadata says whose model it is."""

import numpy as np
import pytest
from converted_support import Edit, all_rows, open_model, predict
from demo_forms import NAMES, ROWS, SIDE, Rows
from support import DEMO_DATA, demo_settings

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.validation import validate
from yolo_eval.ops.nms import NmsRules, non_max_suppression

ULTRALYTICS = {"author": "Ultralytics", "names": NAMES}


@pytest.fixture(scope="module")
def image():
    pixels = np.full((1, SIDE, SIDE, 3), 114, np.uint8)
    part = read_image(str(min(DEMO_DATA.with_suffix("").rglob("*.jpg"))))[:SIDE, :SIDE, ::-1]
    pixels[0, : part.shape[0], : part.shape[1]] = part
    return pixels


@pytest.fixture(scope="module")
def plain(demo, image):
    """The demo's centres and sizes, and its class scores times objectness."""
    rows = all_rows(open_model(demo / "rows.onnx"), image)[0]
    assert rows[:, 4].max() > 0.5
    return rows[:, :4], rows[:, 5:] * rows[:, 4:5]


def in_units(model, tensor, units):
    return model.node("Div", tensor, np.float32(units))


@pytest.mark.parametrize("values", [2, 3])
@pytest.mark.parametrize(("box_units", "point_units"), [(1, 1), (SIDE, SIDE), (SIDE, 1)])
@pytest.mark.parametrize("listed", [False, True])
def test_keypoints(demo, image, plain, tmp_path, listed, box_units, point_units, values):
    model = Rows(demo)
    points = [in_units(model, model.centre, point_units), model.best][: values - 1] * 4
    if listed:
        table = model.top(model.join(model.six_columns(box_units), *points), 300)
    else:
        boxes = in_units(model, model.join(model.centre, model.size), box_units)
        table = model.transposed(model.join(boxes, model.scores, *points))
    path = model.save(tmp_path / "m.onnx", [table], task="pose", kpt_shape=[4, values], end2end=listed, **ULTRALYTICS)
    backend = open_model(path)
    assert (backend.info.kind, backend.info.class_count, backend.info.keypoint_shape) == ("pose", 5, (4, values))
    prediction, rows = predict(backend, image), all_rows(backend, image)[0]
    assert (prediction.extra_columns, prediction.suppressed) == (4 * values, listed)
    boxes, scores = plain
    order = np.argsort(-scores.max(axis=1))[:20] if listed else np.arange(ROWS)
    expected = np.column_stack([boxes[:, :2], scores.max(axis=1)])[order, :values]
    np.testing.assert_allclose(rows[: len(order), :4], boxes[order], atol=1e-3)
    np.testing.assert_allclose(rows[: len(order), 10:], np.tile(expected, 4), atol=1e-3)


def test_objectness_weighs_the_scores_but_not_the_keypoints(demo, image, plain, tmp_path):
    model = Rows(demo)
    path = model.save(tmp_path / "m.onnx", [model.join(model.rows, model.centre)], names=NAMES, kpt_shape=[1, 2])
    (found,) = non_max_suppression(predict(open_model(path), image), 1, NmsRules())
    assert found.scores.max() == pytest.approx(plain[1].max())
    np.testing.assert_allclose(found.extras, (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, atol=1e-3)


@pytest.mark.parametrize("units", [1, SIDE])
@pytest.mark.parametrize("listed", [False, True])
def test_an_angle(demo, image, plain, tmp_path, listed, units):
    model = Rows(demo)
    boxes, angle = in_units(model, model.join(model.centre, model.size), units), np.full((1, ROWS, 1), -0.7, np.float32)
    if listed:
        table = model.top(model.join(boxes, model.best, model.best_class, angle), 300)
    else:
        table = model.transposed(model.join(boxes, model.scores, angle))
    backend = open_model(model.save(tmp_path / "m.onnx", [table], task="obb", args={"nms": listed}, **ULTRALYTICS))
    assert (backend.info.kind, backend.info.class_count, predict(backend, image).extra_columns) == ("obb", 5, 1)
    rows = all_rows(backend, image)[0]
    best, expected = rows[rows[:, 5:10].max(axis=1).argmax()], plain[1].max(axis=1).argmax()
    np.testing.assert_allclose(best[[0, 1, 2, 3, 4, 10]], [*plain[0][expected], 1, -0.7], atol=1e-3)
    assert best[5:10].argmax() == plain[1][expected].argmax()


@pytest.mark.parametrize(
    ("metadata", "protocol", "trained_with"),
    [
        ({"names": NAMES, "stride": 32}, "yolov5", {}),  # all that YOLOv5's exporter writes
        ({"imgsz": [256, 256], **ULTRALYTICS}, "ultralytics", {}),  # which ignores this size when it validates
        ({"imgsz": 256, "protocol": "ultralytics"}, "ultralytics", {"imgsz": 256}),
        ({"protocol": "yolov5", **ULTRALYTICS}, "yolov5", {}),
    ],
)
def test_the_metadata_gives_the_models_family(demo, tmp_path, metadata, protocol, trained_with):
    info = open_model(Edit(demo / "rows.onnx").save(tmp_path / "m.onnx", **metadata), imgsz=640).info
    assert (info.protocol, info.trained_with) == (protocol, trained_with)


def test_an_unknown_protocol(demo, tmp_path):
    with pytest.raises(InputError, match="`protocol` must be one of yolov5"):
        open_model(Edit(demo / "rows.onnx").save(tmp_path / "m.onnx", protocol="voc"))


def test_ultralytics_nms_keeps_the_first_of_equal_scores(demo, tmp_path):
    """A quantised model's scores tie all the time. Here all do, so the first row of all must survive."""
    model = Rows(demo)
    tied = np.tile(np.float32([0.5, 0, 0, 0, 0]), (1, ROWS, 1))
    marked = np.where(np.arange(ROWS)[:, None] < 20, np.float32(40), np.float32(30))
    table = model.join(model.centre, np.broadcast_to(marked, (1, ROWS, 2)).copy(), tied)
    path = model.save(tmp_path / "m.onnx", [model.transposed(table)], **ULTRALYTICS)
    (record,) = validate(demo_settings(weights=path, count=1, max_det=3, plots=False)).records
    boxes = record.detections.columns["on_canvas"]
    np.testing.assert_allclose(boxes[:, 2:] - boxes[:, :2], 40, atol=1e-3)


@pytest.mark.parametrize("shape", [17, [17, 4], [0, 3], "many"])
def test_a_bad_keypoint_shape(demo, tmp_path, shape):
    with pytest.raises(InputError, match="`kpt_shape` must be"):
        open_model(Edit(demo / "rows.onnx").save(tmp_path / "m.onnx", task="pose", kpt_shape=shape))
