"""Ultralytics' later layouts, against that package's own outputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from converted_support import Edit, all_rows, open_model, predict

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.letterbox import fit_image
from yolo_eval.engine.validation import validate
from yolo_eval.ops.nms import NmsRules, non_max_suppression

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def later(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ultralytics")
    np.save(folder / "images.npy", images)
    command = [sys.executable, Path(__file__).with_name("ultralytics_exports.py"), folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def as_exported_and_bare(path):
    """A converter may drop the metadata."""
    return [path, Edit(path).save(path.with_stem("bare"), keep_metadata=False)] if path.suffix == ".onnx" else [path]


@pytest.mark.parametrize("file", ["v5u.onnx", "v8.onnx", "v8-script.torchscript", "11.onnx", "11-seg.onnx"])
def test_boxes_and_scores_without_objectness(later, images, file):
    expected = np.load((later / file).with_suffix(".npy")).swapaxes(1, 2)
    assert expected[0, :, 4:84].std(axis=0).min() > 1e-3, "scores must differ from cell to cell"
    for path in as_exported_and_bare(later / file):
        backend = open_model(path, trust_code=True, device="cpu")
        assert (backend.info.class_count, backend.info.kind) == (80, "segment" if "seg" in file else "detect")
        rows = all_rows(backend, images[:1])
        backend.close()
        assert (rows[..., 4] == 1).all()
        np.testing.assert_allclose(rows[..., :4], expected[..., :4], atol=0.1)
        np.testing.assert_allclose(rows[..., 5:], expected[..., 4:], atol=2e-3)


@pytest.mark.parametrize("name", ["11-nms", "26"])
def test_final_detections(later, images, name):
    expected = np.load(later / f"{name}.npy")
    assert len(expected) > 10
    for path in as_exported_and_bare(later / f"{name}.onnx"):
        prediction = predict(open_model(path, class_count=80), images[:1])
        assert prediction.suppressed
        (found,) = non_max_suppression(prediction, 1, NmsRules(confidence=0.1))
        ours = np.column_stack([found.boxes.clip(0, [320, 192] * 2), found.scores, found.classes])
        np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_their_classifiers_get_their_preprocessing(later, images):
    backend, canvas = open_model(later / "11-cls.onnx"), np.empty((1, 96, 96, 3), np.uint8)
    fit_image(np.ascontiguousarray(images[0, ..., ::-1]), canvas[0], 96, backend.info.fit)
    np.testing.assert_allclose(np.exp(predict(backend, canvas).logits[0]), np.load(later / "11-cls.npy"), rtol=1e-3)


def test_other_tasks_are_refused_with_or_without_metadata(later):
    described, bare = as_exported_and_bare(later / "11-pose.onnx")
    with pytest.raises(InputError, match="pose models are not supported"):
        open_model(described)
    with pytest.raises(InputError, match="not decoded boxes with scores in 0-1"):
        open_model(bare)


@pytest.mark.parametrize("name", ["v8", "26"])
def test_a_whole_run(later, shared, name):
    data = shared / "datasets/coco.yaml"
    result = validate(Settings(data=data, weights=later / f"{name}.onnx", count=3, plots=False))
    assert [len(record.detections) for record in result.records] == [300] * 3
