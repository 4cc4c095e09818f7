"""The GPU's code, run on the CPU, and on a GPU where there is one."""

import numpy as np
import pytest
import torch
from support import DEMO_WEIGHTS, demo_settings, expected_case

import yolo_eval
from yolo_eval.backends.augment import Augmented
from yolo_eval.backends.checkpoints.on_torch import CheckpointOnCuda, CheckpointOnTorch
from yolo_eval.backends.devices import plan_streams
from yolo_eval.backends.protocol import Streams
from yolo_eval.core.errors import InputError
from yolo_eval.engine.validation import validate
from yolo_eval.network.load import load_network

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class ShortOfMemory(CheckpointOnTorch):
    def __init__(self, most_images):
        super().__init__(load_network(DEMO_WEIGHTS), "cpu", "fp32")
        self.most_images, self.sizes = most_images, []

    def infer(self, inputs):
        self.sizes.append(len(inputs))
        if len(inputs) > self.most_images:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return super().infer(inputs)


@pytest.mark.parametrize("options", [{}, {"single_cls": True}, {"classes": [1, 3]}, {"save_hybrid": True}])
def test_whole_batches_with_nms_on_tensors(options):
    settings, backend = demo_settings(**options), ShortOfMemory(32)
    assert validate(settings, backend).metrics == pytest.approx(validate(settings).metrics, abs=1e-5)
    assert backend.sizes == [32, 16]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_small_work_leaves_the_device_for_the_host(batch_size, monkeypatch):
    settings = demo_settings(batch_size=batch_size, conf_thres=0.1)
    monkeypatch.setattr("yolo_eval.ops.nms._on_accelerator", torch.is_tensor)
    monkeypatch.delattr("yolo_eval.ops.nms_device.survivors")
    assert validate(settings, ShortOfMemory(4)).metrics == pytest.approx(validate(settings).metrics, abs=1e-5)


def detections_of(result):
    return [[column.tolist() for column in record.detections.columns.values()] for record in result.records]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu, id="gpu")])
def test_finishing_a_batch_beside_the_next_changes_no_detection(device):
    settings, network = demo_settings(batch_size=4, rect="square"), load_network(DEMO_WEIGHTS)
    backend = CheckpointOnTorch if device == "cpu" else CheckpointOnCuda
    in_turn, overlapped = (validate(settings, backend(network, device, "fp32", more)) for more in (0, 2))
    assert detections_of(overlapped) == detections_of(in_turn)


@needs_gpu
def test_an_overflow_on_a_gpu_runs_those_images_again_in_fp32():
    class OverflowsNowAndThen(CheckpointOnCuda):
        calls = 0

        def infer(self, inputs):
            self.calls += 1
            return super().infer(inputs * (6e4 if self.calls % 2 else 1))

    settings = demo_settings(batch_size=2, rect="square", device="0", half=True)
    result = validate(settings, OverflowsNowAndThen(load_network(DEMO_WEIGHTS), "cuda:0", "fp16", 1))
    assert [finding.code for finding in result.findings] == ["overflow"]
    assert result.metrics["map50_95"] == pytest.approx(validate(settings).metrics["map50_95"], abs=0.003)


def test_augmentation_on_tensors():
    settings = demo_settings(augment=True, count=16)
    on_tensors = validate(settings, Augmented(ShortOfMemory(32), 32, 0.001))
    assert on_tensors.metrics == pytest.approx(validate(settings).metrics, abs=1e-4)


def test_running_out_of_memory_shrinks_the_calls_and_keeps_the_score():
    backend = ShortOfMemory(5)
    assert validate(demo_settings(), backend).metrics == pytest.approx(validate(demo_settings()).metrics, abs=1e-5)
    assert backend.sizes == [32, 16, 8] + [4] * 12
    with pytest.raises(InputError, match="--imgsz"):
        validate(demo_settings(), ShortOfMemory(0))


@pytest.mark.parametrize(("cores", "streams"), [(1, (1, 1)), (2, (2, 1)), (6, (6, 1)), (12, (6, 2)), (64, (8, 8))])
def test_streams_use_every_core(cores, streams, monkeypatch):
    monkeypatch.setattr("yolo_eval.backends.devices.usable_cores", lambda: cores)
    assert plan_streams() == Streams(*streams)


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"half": True}, {"augment": True}, {"task": "speed", "timed": True}])
def test_a_gpu_agrees_with_the_cpu(options):
    settings = demo_settings(batch_size=4, **options)  # small batches repeat their shapes, so graphs are recorded
    on_gpu, on_cpu = validate(settings.replace(device="0")), validate(settings)
    assert (on_gpu.runtime["device"], on_gpu.runtime["precision"]) == ("cuda:0", "fp16" if settings.half else "fp32")
    assert on_gpu.metrics["map50_95"] == pytest.approx(on_cpu.metrics["map50_95"], abs=0.002 if settings.half else 1e-4)


@needs_gpu
@pytest.mark.parametrize("case", ["coco", "coco-320", "coco-batch1", "coco-conf25", "coco-augment"])
def test_float32_on_a_gpu_gives_the_references_numbers(shared, case):
    settings, expected = expected_case(case)
    metrics = validate(settings.replace(device="0")).metrics
    assert metrics == pytest.approx({name: expected[name] for name in metrics}, abs=0.0005)


@needs_gpu
def test_detect_multi_backend_on_a_gpu():
    images = torch.rand(2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    model, wanted = yolo_eval.DetectMultiBackend(DEMO_WEIGHTS, "0"), yolo_eval.DetectMultiBackend(DEMO_WEIGHTS)(images)
    for _ in range(5):
        np.testing.assert_allclose(model(images.cuda()).cpu(), wanted, rtol=1e-3, atol=1e-3)
