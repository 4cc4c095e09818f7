"""Flags as people type them, and the messages for those they mistype."""

import inspect
import json
import re
import subprocess
import sys

import pytest
import yaml
from support import DEMO_DATA, DEMO_FLAGS, DEMO_WEIGHTS, ROOT, run_command

import yolo_eval
from yolo_eval.backends.devices import parse_devices
from yolo_eval.cli.flags import settings_from
from yolo_eval.cli.val import OTHER_COMMANDS, parse_options


def parsed(line, kind="detect"):
    return settings_from(parse_options(line.split(), kind))


def test_yolov5s_defaults():
    settings = parsed("")
    assert (settings.data, settings.weights, settings.project) == ("data/coco128.yaml", ("yolov5s.pt",), "runs/val")
    assert (settings.batch_size, settings.imgsz, settings.workers, settings.half) == (32, 640, 8, False)
    assert (settings.conf_thres, settings.iou_thres, settings.max_det) == (0.001, 0.6, 300)


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("--batch 4", "batch_size", 4),
        ("--b=4", "batch_size", 4),
        ("--conf 0.2", "conf_thres", 0.2),
        ("--c 0.2", "conf_thres", 0.2),
        ("--iou 0.5", "iou_thres", 0.5),
        ("--weight a.pt b.pt", "weights", ("a.pt", "b.pt")),
        ("--dev cpu", "device", "cpu"),
        ("--pro out", "project", "out"),
        ("--img 320", "imgsz", 320),
        ("--im 320", "imgsz", 320),
        ("--img-size 320", "imgsz", 320),
        ("--a", "augment", True),
        ("--e", "exist_ok", True),
        ("--dn", "dnn", True),
        ("--ver", "verbose", True),
        ("--n x", "name", "x"),
        ("--m 9", "max_det", 9),
        ("--eng torch", "engine", "torch"),
        ("--save-hybrid", "save_txt", True),
        ("--data a/coco.yaml", "save_json", True),
        ("--data a/coco128.yaml", "save_json", False),
        ("--fail-under map50=0.1 --fail-under recall=0.2", "fail_under", ("map50=0.1", "recall=0.2")),
    ],
)
def test_spellings(line, name, value):
    assert getattr(parsed(line), name) == value


def test_coco_yaml_implies_json_for_detectors_alone():
    implied, asked = parsed("--data coco.yaml"), parsed("--data coco.yaml --save-json")
    assert [implied.for_kind(kind).save_json for kind in ("detect", "segment")] == [True, False]
    assert asked.for_kind("segment").save_json


def test_a_classifier_replaces_only_the_defaults():
    settings = parsed("--batch-size 32").for_kind("classify")
    assert (settings.batch_size, settings.imgsz, settings.project) == (32, 224, "runs/val-cls")


@pytest.mark.parametrize(
    ("text", "devices"),
    [("", [""]), ("CPU", ["cpu"]), ("1", ["cuda:1"]), ("cuda", ["cuda:0"]), ("cuda:0, 1", ["cuda:0", "cuda:1"])],
)
def test_devices(text, devices):
    assert parse_devices(text) == devices


@pytest.mark.parametrize("value", ["", "0", "off", "No", "1", "ON", ".", "disabled"])
def test_only_a_clear_yes_or_a_folder_trusts_code(value, monkeypatch):
    monkeypatch.setenv("YOLO_EVAL_TRUST_CODE", value)
    if value == "disabled":
        with pytest.raises(yolo_eval.InputError, match="must name the folder"):
            parsed("").trusted_code  # noqa: B018
    else:
        assert (parsed("").trusted_code is not None) == (value in ("1", "ON", "."))


def test_run_has_yolov5s_signature():
    parameters = inspect.signature(yolo_eval.run).parameters
    assert " ".join(parameters) == (
        "data weights batch_size imgsz conf_thres iou_thres max_det task device workers single_cls augment verbose "
        "save_txt save_hybrid save_conf save_json project name exist_ok half dnn model dataloader save_dir plots "
        "callbacks compute_loss options"
    )
    assert [parameters[name].default for name in ("half", "imgsz", "project")] == [True, 640, "runs/val"]
    with pytest.raises(TypeError, match="did you mean 'imgsz'"):
        yolo_eval.run(DEMO_DATA, DEMO_WEIGHTS, img_sz=1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--weights", "nowhere.pt"], "nowhere.pt"),
        (["--weights", DEMO_DATA], "demo.yaml"),
        (["--data", "nowhere.yaml"], "nowhere.yaml"),
        (["--data", DEMO_WEIGHTS], "demo.pt"),
        (["--task", "test"], "test"),
        (["--task", "tset"], "tset"),
        (["--batch-size", 0], "--batch-size must be at least 1"),
        (["--imgsz", "big"], "--imgsz"),
        (["--conf-thres", 25], "--conf-thres must be between 0 and 1"),
        (["--iou-thres", "nan"], "--iou-thres"),
        (["--device", 99], "cuda:99"),
        (["--device", "tpu"], "--device"),
        (["--engine", "tourch"], "tourch"),
        (["--trust-code", "nowhere"], "nowhere"),
        (["--sav"], "ambiguous"),
        (["--frobnicate"], "--frobnicate"),
        (["--fail-under", "map=1"], "--fail-under"),
        (["--weights", DEMO_WEIGHTS, ROOT / "README.md"], "ensemble"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(flags, cause, tmp_path):
    done = run_command(*DEMO_FLAGS, *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def imported_by(*arguments, cwd=ROOT):
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", [[], ["score"], ["compare"], ["bench"], ["export"], ["model-eval"]])
def test_help_loads_no_heavy_library(command):
    assert not imported_by("val.py", *command, "--help") & {"numpy", "cv2", "torch"}


@pytest.mark.parametrize("command", ["val", *OTHER_COMMANDS])
def test_help_opens_with_examples_and_groups_the_flags(command, tmp_path):
    text = run_command(command, "--help", cwd=tmp_path).stdout
    opening = text[: text.index("\noptions:")]
    assert re.search(r"^examples:\n  yolo-eval ", opening, re.M)
    assert len(opening.splitlines()) < 20
    assert command != "val" or all(f"\n  {name} " in opening for name in OTHER_COMMANDS)
    assert max(section.count("\n  -") for section in text.split("\n\n")) <= 11


def test_val_names_the_default_command(tmp_path):
    flags = [*DEMO_FLAGS, "--count", 4, "--no-plots", "--json"]
    named, default = (json.loads(run_command(*words, *flags, cwd=tmp_path).stdout) for words in (["val"], []))
    assert (named["settings"], named["metrics"]) == (default["settings"], default["metrics"])


def test_the_options_can_be_saved_as_yaml():
    options = vars(parse_options(["--data", "coco.yaml"], "detect"))
    assert yaml.safe_load(yaml.safe_dump(options)) == options
    assert "save_json: true" in yaml.safe_dump(options)


def test_a_cpu_run_needs_no_torch(tmp_path):
    modules = imported_by("-m", "yolo_eval", *DEMO_FLAGS, "--device", "cpu", cwd=tmp_path)
    assert "onnxruntime" in modules
    assert "torch" not in modules


def test_the_lower_layers_import_without_torch():
    assert "torch" not in imported_by("-c", "import yolo_eval.ops.nms; from yolo_eval.metrics import *")
