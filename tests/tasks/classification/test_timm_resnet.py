"""A real ImageNet classifier, converted to ONNX, against its own library's preprocessing and scoring."""

import json
import shutil

import numpy as np
import pytest
from support import run_command

from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def timm_run(shared, tmp_path_factory):
    """The ONNX file with its preprocessing as metadata, and what timm makes of each image."""
    import onnx
    import timm
    import torch
    from PIL import Image

    from yolo_eval.backends.metadata import Metadata

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_data_config(model=model)
    transform = timm.data.create_transform(**config)
    folder = shared / "datasets" / "imagenet200"
    lines = [line.split() for line in (folder / "labels.txt").read_text().splitlines()]
    images = torch.stack([transform(Image.open(folder / "images" / name).convert("RGB")) for name, _ in lines])
    with torch.no_grad():
        logits = torch.cat([model(part) for part in images.split(8)])
    top1, top5 = timm.utils.accuracy(logits, torch.tensor([int(label) for _, label in lines]), topk=(1, 5))

    path = tmp_path_factory.mktemp("timm") / "resnet18.onnx"
    torch.onnx.export(model, images[:1], path, dynamo=False)
    converted = onnx.load(path)
    metadata = Metadata(
        mean=tuple(255 * value for value in config["mean"]),
        scale=tuple(1 / 255 / value for value in config["std"]),
        crop_fraction=config["crop_pct"],
        interpolation=f"pil-{config['interpolation']}",
    )
    onnx.helper.set_model_props(converted, metadata.as_text())
    onnx.save(converted, path)
    return path, folder, logits.numpy(), {"top1": top1.item() / 100, "top5": top5.item() / 100}


def test_every_logit_is_timms(timm_run):
    path, folder, logits, expected = timm_run
    result = validate(Settings(data=folder, weights=path, label_file=folder / "labels.txt", keep_logits=True))
    np.testing.assert_allclose([record.detections.logits[0] for record in result.records], logits, atol=1e-3)
    assert result.metrics == pytest.approx(expected, abs=1e-6)
    assert expected["top1"] > 0.5


def test_some_wordnet_folders_score_as_the_label_file_does(timm_run, tmp_path):
    import timm

    path, folder, logits, _ = timm_run
    lines = [line.split() for line in (folder / "labels.txt").read_text().splitlines()][:40]
    for name, label in lines:
        home = tmp_path / timm.data.ImageNetInfo().index_to_label_name(int(label))
        home.mkdir(exist_ok=True)
        shutil.copyfile(folder / "images" / name, home / name)
    expected = np.mean(logits[:40].argmax(axis=1) == [int(label) for _, label in lines])
    assert validate(Settings(data=tmp_path, weights=path)).metrics["top1"] == expected


def test_model_eval(timm_run, tmp_path):
    path, folder, _, expected = timm_run
    flags = ["--model_file", path, "--dataset", folder / "images", "--label_file", folder / "labels.txt"]
    done = run_command(
        "model-eval", *flags, "--postprocess_type", "topx", "--dataset_type", "imagenet", "--json", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["metrics"] == pytest.approx(expected, abs=1e-6)
