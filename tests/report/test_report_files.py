"""The files of a run, other than its pictures and its page."""

import csv
import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hotcoco import mask as coco_mask
from made_up import AWKWARD_NAMES, detection_result, record, result_of, saved, small_result
from support import DEMO_DATA, DEMO_WEIGHTS, ROOT, run_command, run_python

import yolo_eval
from yolo_eval.core.errors import OutputError
from yolo_eval.core.records import Skipped
from yolo_eval.core.result import CocoIds
from yolo_eval.core.settings import Settings
from yolo_eval.metrics.detection.coco_inputs import coco_boxes
from yolo_eval.report.files.results_json import result_as_data
from yolo_eval.report.files.run_folder import OutputOptions, create_run_folder
from yolo_eval.report.gates import check_gates
from yolo_eval.report.text import spreadsheet_text

DATA_FILES = {"results.json", "classes.csv", "images.csv", "confusion_matrix.csv", "curves.json"}


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def stored_run():
    result = small_result(at_conf=0.5, eval_ious=0.3, fail_under="map50=0.5", plots=False, root="/project")
    skipped, relocated = [Skipped("bad.jpg", "bad.txt:1: too few fields")], {"/content/valid": "/project/valid"}
    return dataclasses.replace(result, skipped=skipped, relocated=relocated, gates=check_gates(result))


def assert_holds(actual, promised, where="results"):
    """Format 1 may gain keys, but never loses or changes one."""
    if isinstance(promised, dict):
        for key in promised:
            assert_holds(actual[key], promised[key], f"{where}.{key}")
    elif isinstance(promised, list):
        for item, promised_item in zip(actual, promised, strict=True):
            assert_holds(item, promised_item, where)
    elif ".versions." in where or where.endswith(".root"):
        assert isinstance(actual, str), where
    else:
        assert actual == pytest.approx(promised), where


def test_results_json_keeps_format_1(tmp_path):
    written = json.loads((saved(stored_run(), tmp_path) / "results.json").read_text())
    assert_holds(written, json.loads(Path(__file__).with_name("results_format_1.json").read_text()))
    assert written == result_as_data(stored_run())


def test_recorded_settings_repeat_the_run():
    settings = result_as_data(small_result(imgsz=320, classes=["cat"]))["settings"]
    assert settings.pop("versions")["onnxruntime"] == "1.20"
    assert Settings(**settings) == Settings(
        imgsz=320, classes="cat", engine="onnxruntime", device="cpu", precision="fp32"
    )


def test_a_quantised_files_settings_repeat_its_run_from_any_folder(tmp_path, monkeypatch):
    export = ["export", DEMO_WEIGHTS, "--imgsz", 256, "--int8", "--data", DEMO_DATA, "--count", 2, "-o", "int8.onnx"]
    assert run_command(*export, cwd=tmp_path).returncode == 0
    flags = ["--data", DEMO_DATA, "--weights", "int8.onnx", "--classes", "star", "--count", 8, "--no-plots", "--json"]
    first = json.loads(run_python(ROOT / "val.py", *flags, "--project", "runs", cwd=tmp_path).stdout)
    assert first["runtime"] == {"engine": "onnxruntime", "device": "cpu", "precision": "int8"}
    monkeypatch.chdir(first["working_folder"])
    again = yolo_eval.evaluate(**{name: value for name, value in first["settings"].items() if name != "versions"})
    timed = {"speed": None, "created": None}
    assert result_as_data(again) | timed == first | timed


def test_a_class_called_background_is_told_from_the_matrixs_own():
    result = detection_result(names=["cat", "Background"])
    assert result_as_data(result)["confusion_matrix"]["names"] == ["cat", "Background", "no object"]


def test_the_csv_files_of_a_small_run(tmp_path):
    saved(small_result(at_conf=0.5, plots=False), tmp_path)
    assert listing(tmp_path) == DATA_FILES
    assert [row[:6] for row in table(tmp_path / "classes.csv")] == [
        ["class", "name", "labels", "tp", "fp", "fn"],
        ["0", "cat", "2", "1", "1", "1"],
        ["1", "dog", "1", "1", "0", "0"],
        ["2", "bird", "0", "0", "1", "0"],
    ]
    assert table(tmp_path / "images.csv") == [
        ["image", "labels", "tp", "fp", "fn"],
        ["/absent/1.jpg", "2", "2", "1", "0"],
        ["/absent/empty.jpg", "0", "0", "0", "0"],
        ["/absent/two.jpg", "1", "0", "1", "1"],
    ]
    matrix = table(tmp_path / "confusion_matrix.csv")
    assert matrix[0][1:] == ["cat", "dog", "bird", "fish", "background"]
    assert (matrix[3], matrix[5]) == (["bird", *"00001"], ["background", *"10000"])


def test_curves_and_best_f1_agree_with_the_result(tmp_path):
    result = result_of("segment", plots=False)
    curves = json.loads((saved(result, tmp_path) / "curves.json").read_text())["masks"]
    assert np.allclose(curves["precision"], result.masks.precision_curve, atol=1e-5)
    assert np.allclose(curves["precision_at_recall"], result.masks.pr_curve, atol=1e-5)
    for row, f1 in zip(result_as_data(result)["classes"], curves["f1"], strict=True):
        assert np.interp(row["mask_best_f1_confidence"], curves["x"], f1) == pytest.approx(max(f1), abs=1e-3)
        assert row["mask_tp"] + row["mask_fn"] == row["labels"]


def test_a_classifiers_files(tmp_path):
    result = result_of("classify", plots=False)
    assert listing(saved(result, tmp_path)) == DATA_FILES - {"curves.json"}
    images = table(tmp_path / "images.csv")[1:]
    assert np.mean([int(row[4]) for row in images]) == result.metrics["top1"]
    for row in result_as_data(result)["classes"]:
        assert row["fp"] == sum(label != row["name"] == predicted for _, label, predicted, *_ in images)
        assert row["recall"] == row["top1"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @x", "' @x"),
        ("-1", "'-1"),
        ("+a", "'+a"),
        ("a;=b", "a;'=b"),
        ("\t=a", r"\t=a"),
        ("t-shirt",) * 2,
    ],
)
def test_formula_like_names_stay_text(name, cell):
    assert spreadsheet_text(name) == cell


@pytest.mark.parametrize("kind", ["detect", "classify"])
def test_awkward_names_survive_every_file(tmp_path, kind):
    names = [*AWKWARD_NAMES, "undecodable \udcff"]
    saved(result_of(kind, names, plots=False), tmp_path)
    assert [row["name"] for row in json.loads((tmp_path / "results.json").read_text())["classes"]] == names
    cells = {cell for path in tmp_path.glob("*.csv") for row in table(path) for cell in row}
    assert {"'=SUM(A1)", names[1]} <= cells
    assert "=SUM(A1)" not in cells


def test_txt_rows(tmp_path):
    saved(small_result(save_txt=True, save_conf=True, plots=False), tmp_path / "scores")
    saved(small_result(save_txt=True, plots=False), tmp_path / "bare")
    assert listing(tmp_path / "scores" / "labels") == {"1.txt", "two.txt"}
    assert (tmp_path / "scores/labels/two.txt").read_text() == "2 0.40625 0.583333 0.1875 0.333333 0.7\n"
    assert (tmp_path / "bare/labels/two.txt").read_text() == "2 0.40625 0.583333 0.1875 0.333333\n"


def test_hybrid_files_hold_the_hybrid_rows(tmp_path):
    hybrid = record("1", detections=[(0, 0, 160, 120, 3, 1)]).detections
    result = detection_result([dataclasses.replace(record("1"), hybrid=hybrid)], save_hybrid=True, plots=False)
    assert (saved(result, tmp_path) / "labels/1.txt").read_text() == "3 0.25 0.25 0.5 0.5\n"


def test_keys_stay_apart_and_inside_the_folder(tmp_path):
    keys = ["a/1", "b/1", "1.5", "../../out", f"{tmp_path}/out"]
    records = [record(key, detections=[(0, 0, 9, 9, 0, 0.5)]) for key in keys]
    saved(detection_result(records, save_txt=True, plots=False), tmp_path / "run")
    files = listing(tmp_path / "run" / "labels")
    assert len(files) == 5
    assert {"a/1.txt", "b/1.txt", "1.5.txt"} < files
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_reused_folder_keeps_nothing_that_contradicts_the_new_run(tmp_path):
    (saved(small_result(save_txt=True, report=True), tmp_path) / "notes.txt").write_text("mine")
    records = [record("1", detections=[(0, 0, 160, 120, 3, 1)])]
    saved(detection_result(records, save_txt=True, plots=False), tmp_path)
    assert listing(tmp_path) == DATA_FILES | {"notes.txt", "labels/1.txt"}
    assert (tmp_path / "labels/1.txt").read_text() == "3 0.25 0.25 0.5 0.5\n"


def test_txt_files_that_no_run_of_ours_wrote_are_kept(tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "results.json").write_text('{ "made by": "another program" }')
    for name in ("mine.txt", "empty.txt"):
        (tmp_path / "labels" / name).write_text("0 0.5 0.5 1 1\n")
    saved(small_result(save_txt=True, plots=False), tmp_path)
    assert listing(tmp_path / "labels") == {"mine.txt", "1.txt", "two.txt"}


def test_a_datasets_labels_are_never_replaced(tmp_path):
    (tmp_path / "set" / "images").mkdir(parents=True)
    for training in (False, True):
        with pytest.raises(OutputError, match="dataset's truth"):
            saved(small_result(save_txt=True, plots=False), tmp_path / "set", training=training)
    assert not listing(tmp_path)


def test_predictions_json_keeps_ids_opaque(tmp_path):
    ids = CocoIds({"1": 2**70, "two": '0"07%s', "empty": 3}, [1, "dog", 90, 91], None)
    result = dataclasses.replace(small_result(save_json=True, weights="best.v2.pt", plots=False), coco_ids=ids)
    entries = json.loads((saved(result, tmp_path) / "best.v2_predictions.json").read_text())
    names = [(entry.pop("file_name"), entry.pop("category_name")) for entry in entries]
    assert names[1::2] == [("absent/1.jpg", "dog"), ("absent/two.jpg", "bird")]
    assert entries == [
        {"image_id": 2**70, "category_id": 1, "bbox": [10, 10, 100, 100], "score": 0.9},
        {"image_id": 2**70, "category_id": "dog", "bbox": [200, 100, 100, 60], "score": 0.8},
        {"image_id": 2**70, "category_id": 1, "bbox": [12, 12, 98, 98], "score": 0.6},
        {"image_id": '0"07%s', "category_id": 90, "bbox": [100, 100, 60, 80], "score": 0.7},
    ]


def test_coco_boxes_round_as_python_does():
    detections = record("1", detections=[(1.0625, 2.00049, 11.0625, 7.5, 0, 0.123456)]).detections
    boxes, scores = coco_boxes(detections)
    assert (boxes.tolist(), scores.tolist()) == ([[1.062, 2.0, 10.0, 5.5]], [0.12346])


def test_predictions_json_holds_masks_and_keypoints(tmp_path):
    result = result_of("segment", save_json=True, plots=False)
    first = next(each for each in result.records if len(each.detections) > 1)
    points = np.arange(len(first.detections) * 6.0).reshape(-1, 2, 3)
    first = dataclasses.replace(first, detections=first.detections.replace(keypoints=points))
    saved(dataclasses.replace(result, records=[first]), tmp_path, training=True)
    entries = json.loads((tmp_path / "_predictions.json").read_text())
    assert entries[1]["keypoints"] == [6, 7, 8, 9, 10, 11]
    assert (coco_mask.decode(entries[1]["segmentation"]) == coco_mask.decode(first.detections.masks[1])).all()


def test_training_writes_only_what_yolov5_does(tmp_path):
    saved(dataclasses.replace(small_result(save_json=True, plots=False), coco_ids=None), tmp_path, training=True)
    assert listing(tmp_path) == {"_predictions.json"}
    assert {entry["image_id"] for entry in json.loads((tmp_path / "_predictions.json").read_text())} == {1, "two"}


def test_no_detections_make_an_empty_list(tmp_path):
    saved(detection_result([record("1")], save_json=True, plots=False), tmp_path)
    assert json.loads((tmp_path / "yolov5s_predictions.json").read_text()) == []


def test_runs_that_start_together_get_different_folders(tmp_path):
    settings = Settings(project=tmp_path / "runs")
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(create_run_folder, [settings.part(OutputOptions)] * 24))
    assert {folder.name for folder in folders} == {"exp", *(f"exp{number}" for number in range(2, 25))}
    assert create_run_folder(settings.replace(exist_ok=True).part(OutputOptions)).name == "exp"


def test_a_project_that_is_a_file_is_an_output_error(tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(OutputError, match="cannot write"):
        create_run_folder(Settings(project=tmp_path / "runs").part(OutputOptions))


@pytest.mark.skipif(sys.platform == "win32", reason="limits file sizes through `resource`")
def test_a_disk_that_fills_leaves_only_whole_files(tmp_path):
    script = (
        "import pathlib, resource, sys, made_up\n"
        "result = made_up.result_of('detect', save_json=True)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))\n"
        "made_up.saved(result, pathlib.Path(sys.argv[1]))"
    )
    command = [sys.executable, "-B", "-c", script, tmp_path]
    process = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert "OutputError: cannot write" in process.stderr.splitlines()[-1]
    assert json.loads((tmp_path / "results.json").read_text())["images"]["scored"] == 30
    assert {"UNFINISHED"} < listing(tmp_path) < {"UNFINISHED", *DATA_FILES}
