"""`yolo-eval model-eval` gives what the same validation gives under our own flags."""

import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_eval.cli.model_eval import main
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate


@pytest.fixture
def model_eval(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        assert main([*map(str, arguments), "--no-plots", "--json"]) == 0
        printed = capsys.readouterr()
        return json.loads(printed.out), printed.err

    return run


@pytest.fixture
def coco(shared, exports):
    folder = shared / "datasets/coco"
    return exports / "detect.onnx", folder / "images/val2017", folder / "annotations/instances_val2017.json"


@pytest.mark.parametrize("threshold", [None, 0.9])
def test_the_twelve_coco_figures(model_eval, coco, tmp_path, threshold):
    model, images, annotations = coco
    result, printed = model_eval(
        *("--model_file", model, "--dataset", images, "--dataset_type", "coco", "--coco_annotation", annotations),
        *("--postprocess_type", "coco_mAP", "--count", 21),
        *(("--nms_score_thr", 0.7, "--nms_threshold", threshold) if threshold else ()),
    )
    assert (result["settings"]["conf_thres"], result["settings"]["iou_thres"]) == (
        (0.7, 0.9) if threshold else (0.01, 0.6)
    )
    assert (result["images"]["scored"], printed.count(" Average ")) == (21, 12)

    # Images without detections count, and the blank that fills the last call of two does not.
    truth, ids = COCO(annotations), [int(path.stem) for path in sorted(images.iterdir())[:21]]
    found = json.loads((tmp_path / "runs/val/exp/detect_predictions.json").read_text())
    assert not threshold or len({entry["image_id"] for entry in found}) < len(ids)
    oracle = COCOeval(truth, truth.loadRes(found), "bbox")
    oracle.params.imgIds = ids
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert oracle.stats[0] > 0
    assert list(result["coco"]["bbox"].values())[:12] == pytest.approx(oracle.stats.tolist(), abs=1e-9)


def test_a_list_of_images_for_a_detector(model_eval, coco, tmp_path):
    model, images, annotations = coco
    (tmp_path / "list.txt").write_text("".join(f"{path.name}\n" for path in sorted(images.iterdir())[:5]))
    common = ("--model_file", model, "--dataset", images, "--coco_annotation", annotations)
    listed, _ = model_eval(*common, "--dataset_type", "user_define", "--data_list", "list.txt")
    counted, _ = model_eval(*common, "--count", 5)
    assert (listed["images"]["scored"], listed["coco"]) == (5, counted["coco"])


def test_class_folders(model_eval, shared, exports):
    model, folder = exports / "classify.onnx", shared / "datasets/corn-cls/val"
    result, printed = model_eval(
        "--model_file", model, "--dataset", folder, "--dataset_type", "imagenet", "--postprocess_type", "topx"
    )
    expected = json.loads((shared / "expected/reference.json").read_text())["corn-cls"]
    assert result["metrics"] == pytest.approx({name: expected[name] for name in ("top1", "top5")}, abs=1e-6)
    assert "top1_acc" in printed


@pytest.mark.parametrize("labels", ["ids", "names and ids", "in the list"])
def test_a_list_of_images_for_a_classifier(model_eval, shared, exports, tmp_path, labels):
    model, folder = exports / "classify.onnx", shared / "datasets/corn-cls/val"
    records = validate(Settings(data=folder, weights=model, plots=False)).records
    chosen = records[::-3]  # not in sorted order
    paths = [record.sample.path.removeprefix(f"{folder}/") for record in chosen]
    ids = [str(record.labels.classes[0]) for record in chosen]
    every_line = [f"{each.sample.path.removeprefix(f'{folder}/')} {each.labels.classes[0]}" for each in records]
    listed, label_lines = {
        "ids": (paths, ids),
        "names and ids": (paths, every_line),
        "in the list": (map(" ".join, zip(paths, ids, strict=True)), None),
    }[labels]
    (tmp_path / "list.txt").write_text("\n".join(listed))
    (tmp_path / "labels.txt").write_text("\n".join(label_lines or ()))
    result, _ = model_eval(
        *("--model_file", model, "--dataset", folder, "--dataset_type", "user_define", "--data_list", "list.txt"),
        *(("--label_file", "labels.txt") if label_lines else ()),
    )
    hits = sum(record.detections.classes[0] == record.labels.classes[0] for record in chosen)
    assert (result["images"]["scored"], result["metrics"]["top1"]) == (len(chosen), pytest.approx(hits / len(chosen)))
    assert (tmp_path / result["settings"]["label_file"]).is_file()


def test_a_name_with_two_classes_is_refused(model_eval, shared, exports, tmp_path):
    image = next((shared / "datasets/corn-cls/val").rglob("*.jpg"))
    (tmp_path / "list.txt").write_text(str(image))
    (tmp_path / "labels.txt").write_text(f"{image.name} 0\n{image.name} 1\n")
    with pytest.raises(InputError, match="is class 1 here, 0 at"):
        model_eval("--model_file", exports / "classify.onnx", "--data_list", "list.txt", "--label_file", "labels.txt")


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("detect", "--dataset . --postprocess_type topx", "is a detector, so --postprocess_type topx does not apply"),
        ("detect", "--dataset . --dataset_type coco", "needs --coco_annotation"),
        ("detect", "--dataset . --dataset_type imagenet", "is a detector, so it needs --coco_annotation"),
        ("classify", "--dataset . --postprocess_type coco_mAP", "is a classifier, so --postprocess_type coco_mAP"),
        ("classify", "--dataset_type user_define", "needs --data_list"),
        ("classify", "--data_list list.txt", "needs --label_file, or a class id after each image"),
        ("classify", "--data_list list.txt --label_file ids.txt", "has 3 ids for the 2 images"),
        ("classify", "", "name the images"),
    ],
)
def test_flags_that_do_not_fit(model_eval, exports, tmp_path, model, flags, message):
    (tmp_path / "list.txt").write_text("a.jpg\nb.jpg\n")
    (tmp_path / "ids.txt").write_text("0\n1\n2\n")
    with pytest.raises(InputError, match=message):
        model_eval("--model_file", exports / f"{model}.onnx", *flags.split())
