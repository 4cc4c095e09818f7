"""On a CPU, a stream runs the model on several images before it reads any output. That changes no result."""

import numpy as np
import pytest
from support import SHARED, demo_settings

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.engine import step
from yolo_eval.engine.open_model import open_model
from yolo_eval.engine.validation import validate


def validated(settings, calls_in_a_row):
    backend = open_model(settings)
    assert backend.calls_in_a_row > 1
    backend.calls_in_a_row = calls_in_a_row
    return validate(settings, backend)


def assert_same_in_a_row(settings):
    alone, in_a_row = validated(settings, 1), validated(settings, 5)
    assert in_a_row.metrics == alone.metrics
    assert sum(len(record.detections) for record in alone.records) > 0
    for record, expected in zip(in_a_row.records, alone.records, strict=True):
        assert record.sample.key == expected.sample.key
        np.testing.assert_equal(record.detections.columns, expected.detections.columns)


@pytest.mark.parametrize("options", [{}, {"save_hybrid": True}, {"batch_size": 7}, {"tile": 128, "count": 6}])
def test_the_demo_has_the_same_detections(options):
    assert_same_in_a_row(demo_settings(**options))


@pytest.mark.parametrize(
    ("weights", "data"),
    [
        ("yolov5n-seg-small", "coco-seg"),
        ("yolo11n-seg", "coco-seg"),
        ("yolo11n-pose", "coco-pose"),
        ("yolo11n-obb", "dota"),
        ("yolo26n", "coco"),
    ],
)
def test_every_head_has_the_same_detections(shared, weights, data):
    paths = {"weights": SHARED / "weights" / f"{weights}.pt", "data": SHARED / "datasets" / f"{data}.yaml"}
    assert_same_in_a_row(Settings(**paths, imgsz=256, count=16, device="cpu"))


@pytest.mark.parametrize(
    ("options", "calls"), [({"imgsz": 640}, 4), ({"imgsz": 1280}, 1), ({"imgsz": 2048}, 1), ({"conf_thres": 0}, 1)]
)
def test_large_outputs_do_not_wait(options, calls):
    assert open_model(demo_settings(**options)).calls_in_a_row == calls


def test_the_last_images_are_shared_among_the_streams(monkeypatch):
    settings, sizes, run = demo_settings(), {}, step.Stepper.run

    def noting(self, taken):
        sizes[taken.batch.samples[0].key] = len(taken.batch.samples)
        return run(self, taken)

    monkeypatch.setattr(step.Stepper, "run", noting)
    backend = open_model(settings)
    backend.streams, backend.calls_in_a_row = 2, 8
    keys = [record.sample.key for record in validate(settings, backend).records]
    assert [sizes[key] for key in keys if key in sizes] == [8, 8, 8, 6, 2, 4, 3, 3, 2, 1, 1, 1, 1]


def test_running_out_of_memory_blames_one_image(monkeypatch):
    def too_large(inputs):
        raise MemoryError

    backend = open_model(settings := demo_settings())
    monkeypatch.setattr(backend, "infer", too_large)
    with pytest.raises(InputError, match=r"one \d+x\d+ image does not fit"):
        validate(settings, backend)
