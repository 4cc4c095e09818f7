"""A segmenter as users run it: flags, sources of truth, exports, ranks and the drop-in file."""

import dataclasses
import json
import shutil
import sys

import cv2
import numpy as np
import pytest
import yaml
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from support import DEMO_DATA, DEMO_WEIGHTS, ROOT, run_command, run_python

import yolo_eval
from yolo_eval.backends.checkpoints.on_torch import CheckpointOnTorch
from yolo_eval.commands.export.run import export
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate
from yolo_eval.network.load import load_network

IMAGES = 10


@pytest.fixture(scope="module")
def data(copy_images, tmp_path_factory):
    return copy_images(tmp_path_factory.mktemp("polygons"), IMAGES)


@pytest.fixture(scope="module")
def settings(data, segmenter):
    return Settings(data=data, weights=segmenter, imgsz=320, batch_size=3, device="cpu", plots=False)


@pytest.fixture(scope="module")
def flags(data, segmenter):
    return ["--data", data, "--weights", segmenter, "--imgsz", 320, "--batch-size", 3, "--device", "cpu", "--no-plots"]


@pytest.fixture(scope="module")
def plain(settings):
    result = validate(settings)
    assert result.metrics["mask_map50"] > 0.2
    return result


def coco_figures(result):
    return {iou_type: scores.figures for iou_type, scores in result.coco.items()}


def test_the_resolution_moves_only_the_tables_mask_scores(settings, plain):
    at_input = validate(settings.replace(mask_resolution="input"))
    assert at_input.metrics["map50_95"] == plain.metrics["map50_95"]
    assert at_input.metrics["mask_map50_95"] != plain.metrics["mask_map50_95"]
    assert coco_figures(at_input) == coco_figures(plain)
    assert validate(settings.replace(save_json=True)).metrics == at_input.metrics
    assert validate(settings.replace(save_json=True, mask_resolution="proto")).metrics == plain.metrics


def test_coco_figures_come_from_the_polygons_where_there_is_no_json(plain):
    assert plain.coco_ids.annotations is None
    assert plain.coco["segm"].figures["ap50"] == pytest.approx(plain.metrics["mask_map50"], abs=0.06)
    for record in plain.records:
        assert [mask["size"] for mask in record.detections.masks] == [
            [record.sample.height, record.sample.width]
        ] * len(record.detections)


def test_chosen_classes_keep_their_scores(settings):
    everything = validate(settings.replace(max_det=3000))
    chosen = validate(settings.replace(max_det=3000, classes=["person", "chair"]))
    assert [chosen.names[index] for index in chosen.masks.classes] == ["person", "chair"]
    assert chosen.masks.ap.any()
    np.testing.assert_array_equal(chosen.masks.ap, everything.masks.ap[np.isin(everything.masks.classes, [0, 56])])


def test_classes_matched_by_name(settings, plain, copy_images, tmp_path):
    data = copy_images(tmp_path, IMAGES)
    config = yaml.safe_load(data.read_text())
    data.write_text(yaml.safe_dump(config | {"names": list(config["names"].values())[::-1]}))
    for file in tmp_path.glob("labels/*.txt"):
        rows = [line.split(" ", 1) for line in file.read_text().splitlines()]
        file.write_text("".join(f"{79 - int(label)} {points}\n" for label, points in rows))
    turned = validate(settings.replace(data=data, match_classes="name"))
    np.testing.assert_array_equal(turned.masks.ap[::-1], plain.masks.ap)


def test_hybrid_files_hold_the_labels_and_leave_the_scores_alone(data, segmenter, plain, tmp_path):
    options = {"imgsz": 320, "batch_size": 3, "device": "cpu", "plots": False, "project": tmp_path}
    result = yolo_eval.evaluate(data, segmenter, save_hybrid=True, save_conf=True, **options)
    assert result.metrics == plain.metrics
    rows = np.concatenate([np.loadtxt(file, ndmin=2) for file in result.save_dir.glob("labels/*.txt")])
    assert rows.shape[1] == 6
    assert 0.9 <= (rows[:, 5] == 1).sum() / plain.masks.labels.sum() <= 1  # labels may suppress one another


def test_truth_from_a_coco_json_of_polygons_or_of_run_lengths(shared, settings, plain, data, tmp_path):
    source = shared / "datasets/coco-seg/annotations/instances_val2017.json"
    images = shutil.copytree(data.parent / "images", tmp_path / "photos")
    coco = COCO(source)
    for annotation in coco.dataset["annotations"]:
        mask = coco.annToRLE(annotation)
        annotation["segmentation"] = {"size": mask["size"], "counts": mask["counts"].decode()}
    (tmp_path / "rle.json").write_text(json.dumps(coco.dataset))

    by_polygon, by_run_length = (
        validate(settings.replace(data=images, annotations=file)) for file in (source, tmp_path / "rle.json")
    )
    assert coco_figures(by_polygon) == coco_figures(by_run_length)
    for result in (by_polygon, by_run_length):
        np.testing.assert_array_equal(result.masks.labels, plain.masks.labels)
        assert result.metrics["mask_map50_95"] == pytest.approx(plain.metrics["mask_map50_95"], abs=0.02)


def test_a_crowd_is_no_label_and_excuses_what_is_found_in_it(settings, plain, tmp_path):
    record = max(plain.records, key=lambda record: record.detections.scores[0])
    size, name = [record.sample.height, record.sample.width], plain.names[record.detections.classes[0]]
    (tmp_path / "photos").mkdir()
    shutil.copy(record.sample.path, tmp_path / "photos" / "a.jpg")
    same_class = np.flatnonzero(record.detections.classes == record.detections.classes[0])
    label = record.detections.masks[same_class[3]]  # three detections come before the one that matches it best
    annotations = [
        {"id": 1, "iscrowd": 0, "segmentation": {"size": size, "counts": label["counts"].decode()}},
        {"id": 2, "iscrowd": 1, "segmentation": {"size": size, "counts": [0, size[0] * size[1]]}},
    ]
    results = []
    for count in (1, 2):
        document = {
            "images": [{"id": 7, "file_name": "a.jpg", "height": size[0], "width": size[1]}],
            "categories": [{"id": 3, "name": name}],
            "annotations": [annotation | {"image_id": 7, "category_id": 3} for annotation in annotations[:count]],
        }
        (tmp_path / "truth.json").write_text(json.dumps(document))
        results.append(validate(settings.replace(data=tmp_path / "photos", annotations=tmp_path / "truth.json")))
    without, with_crowd = results
    assert with_crowd.metrics == without.metrics and with_crowd.masks.labels.tolist() == [1]
    assert without.coco["segm"].figures["ap50"] < 0.6 and with_crowd.coco["segm"].figures["ap50"] == pytest.approx(1)


def test_the_bundled_yaml_takes_its_masks_from_cocos_json(shared, segmenter, tmp_path):
    shutil.copytree(shared / "datasets/coco", tmp_path / "datasets/coco", copy_function=shutil.copyfile)
    (tmp_path / "root").mkdir()
    result = validate(Settings("coco-seg.yaml", segmenter, root=tmp_path / "root", count=IMAGES, imgsz=320))
    assert result.coco_ids.annotations.name == "instances_val2017.json"
    assert result.metrics["mask_map50"] > 0.2


def test_box_labels_are_refused(shared, segmenter, tmp_path):
    done = run_command("--data", shared / "datasets/coco128.yaml", "--weights", segmenter, cwd=tmp_path)
    assert done.returncode == 2
    assert "are boxes, and masks need polygons" in done.stderr and "Traceback" not in done.stderr


def test_a_detector_is_refused(tmp_path):
    with pytest.raises(yolo_eval.InputError, match="predicts no masks"):
        yolo_eval.segment.run(DEMO_DATA, DEMO_WEIGHTS, imgsz=64, plots=False, project=tmp_path, count=2)


def test_background_images_and_no_detections(settings, copy_images, tmp_path):
    data = copy_images(tmp_path, 3)
    next(tmp_path.glob("labels/*.txt")).unlink()
    with_background = validate(settings.replace(data=data))
    assert sorted(len(record.labels) > 0 for record in with_background.records) == [False, True, True]
    assert with_background.metrics["mask_map50"] > 0
    silent = validate(settings.replace(data=data, conf_thres=1))
    assert silent.metrics["mask_map50"] == silent.coco["segm"].figures["ap"] == 0


@pytest.mark.parametrize("dnn", [False, True])
def test_an_export_scores_as_its_checkpoint(settings, tmp_path, dnn):
    exported = validate(settings.replace(weights=export(settings, tmp_path / "model.onnx"), dnn=dnn))
    original = validate(settings.replace(rect="square"))
    assert exported.metrics == pytest.approx(original.metrics, abs=0.0005)
    assert exported.coco["segm"].figures["ap"] == pytest.approx(original.coco["segm"].figures["ap"], abs=0.0005)


def test_a_gpus_way_with_tensors_whole_batches_and_threads(settings, segmenter, plain):
    backend = CheckpointOnTorch(load_network(segmenter), "cpu", "fp32")
    backend.info = dataclasses.replace(backend.info, device="cuda:0")  # its tensors stay on the CPU
    result = validate(settings, backend)
    assert result.metrics == pytest.approx(plain.metrics, abs=0.0005)
    assert result.coco["segm"].figures["ap"] == pytest.approx(plain.coco["segm"].figures["ap"], abs=0.0005)


def test_two_ranks_give_the_same_result(flags, plain, tmp_path):
    done = run_python(ROOT / "val.py", *flags, "--project", tmp_path, "--json", cwd=tmp_path, ranks=2)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["metrics"].items() >= plain.metrics.items()
    assert result["coco"]["segm"]["ap"] == plain.coco["segm"].figures["ap"]


def test_the_drop_in_in_a_foreign_tree(flags, data, segmenter, plain, tmp_path):
    (tmp_path / "segment").mkdir()
    shutil.copy(ROOT / "segment" / "val.py", tmp_path / "segment")
    done = run_python("val.py", *flags, "--save-txt", cwd=tmp_path / "segment")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "runs/val-seg/exp/results.json").read_text())
    assert results["metrics"].items() >= plain.metrics.items()
    assert len(list(tmp_path.glob("runs/val-seg/exp/labels/*.txt"))) == IMAGES

    program = f"""
import json, sys
import segment.val as validate
assert not {{"numpy", "cv2", "torch"}} & sys.modules.keys()
scores, maps, times = validate.run({str(data)!r}, {str(segmenter)!r}, 3, 320, device="cpu", plots=False)
print(json.dumps([scores, len(maps), len(times)]))
"""
    done = run_python("-c", program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[*plain.metrics.values(), 0, 0, 0, 0], 80, 3]
    assert (tmp_path / "runs/val-seg/exp2").is_dir()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_detections_times_area(segmenter, copy_images, tmp_path):
    data = copy_images(tmp_path, 1)
    photo = next(tmp_path.glob("images/*"))
    cv2.imwrite(str(photo), cv2.resize(cv2.imread(str(photo)), (4000, 3000)))
    program = f"""
import yolo_eval
yolo_eval.evaluate({str(data)!r}, {str(segmenter)!r}, device="cpu", save_json=True, max_det=1000, conf_thres=0.0001)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
    done = run_python("-c", program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    masks = [row["segmentation"] for row in json.loads(next(tmp_path.glob("runs/*/*/*predictions.json")).read_text())]
    assert [mask["size"] for mask in masks] == [[3000, 4000]] * 1000
    assert sum(int(coco_mask.area(mask)) for mask in masks) > 1e7
    assert int(done.stdout.split()[-1]) < 500 << 10  # kB; a bit for each of the masks' pixels would take 1.5 GB
