"""Images with more objects than the usual caps on detections allow for."""

import json
import sys

import cv2
import numpy as np
import pytest
import yaml
from support import DEMO_WEIGHTS, demo_settings

import yolo_eval
from yolo_eval.cli import score
from yolo_eval.core.findings import collecting_findings
from yolo_eval.dropin import DropIn
from yolo_eval.engine.validation import validate
from yolo_eval.metrics import CocoAP

SIDE, CELL = 672, 28


def dense_scene(folder, objects):
    """One image of circles and squares on a grid, which the demo's model finds."""
    pixels, rows, across = np.full((SIDE, SIDE, 3), 60, np.uint8), [], SIDE // CELL
    for cell in range(objects):
        x, y, shape = cell % across * CELL + 14, cell // across * CELL + 14, cell % 2
        if shape:
            cv2.rectangle(pixels, (x - 10, y - 10), (x + 10, y + 10), (90, 200, 250), -1)
        else:
            cv2.circle(pixels, (x, y), 10, (250, 200, 90), -1)
        rows.append(f"{shape} {x / SIDE} {y / SIDE} {20 / SIDE} {20 / SIDE}\n")
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    cv2.imwrite(str(folder / "images" / "0.png"), pixels)
    (folder / "labels" / "0.txt").write_text("".join(rows))
    (folder / "data.yaml").write_text("val: images\nnames: [circle, square, triangle, star, cross]\n")
    return folder / "data.yaml"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dense_scene(tmp_path_factory.mktemp("dense"), 500)


def scored(data, **options):
    return validate(demo_settings(data=data, imgsz=SIDE, **options))


def codes(result):
    return [finding.code for finding in result.findings]


def test_the_caps_rise_and_the_old_figures_can_be_had(data):
    raised, usual = scored(data), scored(data, max_det=300, coco_max_det=100)
    assert (raised.settings.max_det, raised.settings.coco_max_det) == (1500, 1500)
    assert codes(raised) == ["dense-scenes"] and codes(usual) == ["capped-detections"] * 2
    figures, old = raised.coco["bbox"].figures, usual.coco["bbox"].figures
    assert figures["ap50"] == pytest.approx(raised.metrics["map50"], abs=0.02)
    assert figures["ap50"] > 0.9 and old["ap50"] < 0.41
    assert figures["ar100"] == scored(data, coco_max_det=100).coco["bbox"].figures["ar100"] < figures["ar1500"]


@pytest.mark.parametrize(("objects", "caps"), [(100, (300, 100)), (101, (303, 303))])
def test_dense_means_more_than_100_labels(tmp_path, objects, caps):
    settings = scored(dense_scene(tmp_path, objects)).settings
    assert (settings.max_det, settings.coco_max_det) == caps


def test_a_cap_that_the_user_gave_stays_and_is_named_where_it_bites(tmp_path):
    result = scored(dense_scene(tmp_path, 200), max_det=300)
    assert (result.settings.max_det, result.settings.coco_max_det) == (300, 600)
    assert "raise --max-det to 600" in result.findings[-1].message


def test_every_entry_point_gives_the_commands_numbers(data, tmp_path, monkeypatch, capsys):
    expected = scored(data).metrics["map50_95"]
    flags = ["--data", data, "--weights", DEMO_WEIGHTS, "--imgsz", SIDE, "--no-plots", "--save-json"]
    monkeypatch.setattr(sys, "argv", ["val.py", *map(str, flags)])
    script = DropIn(yolo_eval.run, tmp_path)
    options = script.parse_opt()
    assert yaml.safe_load(yaml.safe_dump(vars(options))) == yaml.safe_load(yaml.dump(vars(options))) == vars(options)
    script.main(options)
    stored = json.loads((tmp_path / "runs/val/exp/results.json").read_text())
    assert stored["metrics"]["map50_95"] == expected
    assert (
        script.run(data, DEMO_WEIGHTS, imgsz=SIDE, plots=False)[0][3] == script.run(**vars(options))[0][3] == expected
    )

    del stored["settings"]["versions"]
    replayed = yolo_eval.evaluate(**stored["settings"])
    assert (replayed.metrics["map50_95"], replayed.coco["bbox"].figures) == (expected, stored["coco"]["bbox"])
    capsys.readouterr()
    saved = ["--predictions", tmp_path / "runs/val/exp/demo_predictions.json", "--project", tmp_path / "scores"]
    score.main(list(map(str, ["--data", data, *saved, "--no-plots", "--json"])))
    assert json.loads(capsys.readouterr().out)["coco"] == stored["coco"]


def test_a_training_loop_keeps_yolov5s_cap(data, tmp_path):
    import torch

    class Live(torch.nn.Module):
        inner = yolo_eval.DetectMultiBackend(DEMO_WEIGHTS)

        def forward(self, images):
            return Live.inner(images)

    scores = yolo_eval.run(data, model=Live(), imgsz=SIDE, plots=False, save_dir=tmp_path)[0]
    assert scores[2] == pytest.approx(scored(data, max_det=300).metrics["map50"], abs=1e-4)


@pytest.mark.parametrize(("labels", "max_det", "bites"), [(150, None, True), (20, None, False), (150, 450, False)])
def test_the_metric_alone_says_when_its_cap_bites(labels, max_det, bites):
    boxes = np.arange(200)[:, None] * 10 + np.array([0, 0, 8, 8])
    found = {"boxes": boxes, "classes": np.zeros(200, int), "scores": np.linspace(1, 0.1, 200)}
    with collecting_findings() as findings:
        CocoAP(max_det=max_det)([found], [{"boxes": boxes[:labels], "classes": np.zeros(labels, int)}])
    assert ["max_det" in finding.message for finding in findings] == [True] * bites
