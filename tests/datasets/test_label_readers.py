"""A new label format is one class and one line in the registry, and then works wherever YOLO's files do."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from csv_labels import CsvLabels
from dataset_builders import CLEAN, load, make_split, put, rows_of
from support import DEMO_DATA, DEMO_WEIGHTS

import yolo_eval
from yolo_eval import InputError
from yolo_eval.cli.val import main
from yolo_eval.core.records import Instances
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import map_classes
from yolo_eval.datasets.coco.truth import coco_truth
from yolo_eval.datasets.labels import registry
from yolo_eval.datasets.labels.annotation_reader import AnnotationReader
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.options import DataOptions

ROWS = "a.jpg,cat,24,8,16,16\na.jpg,dog,12,20,8,8\nb.jpg,dog,16,4,32,8\n"
RUN = {"imgsz": 256, "device": "cpu", "plots": False, "save_json": True}


class SidecarLabels(AnnotationReader):
    """A `.boxes` file beside each image, which also gives each object's track."""

    @staticmethod
    def recognises(request):
        return not request.annotations and Path(request.images[0]).with_suffix(".boxes").exists()

    def read_annotations(self):
        paths = self.request.images
        images = [AnnotatedImage(path, json.loads(Path(path).with_suffix(".boxes").read_text())) for path in paths]
        return Annotations(Path(paths[0]).parent, ["cat", "dog"], images)

    def read_objects(self, image):
        table = np.array(image.objects).reshape(-1, 6)
        masks = [[[x, y, x + w, y, x, y + h]] for x, y, w, h in table[:, 1:5].tolist()]
        return Instances(table[:, 1:5], table[:, 0].astype(int), masks=masks, tracks=table[:, 5])


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    added = [f"{reader.__module__}:{reader.__name__}" for reader in (CsvLabels, SidecarLabels)]
    monkeypatch.setattr(registry, "READERS", [*added, *registry.READERS])


@pytest.fixture
def images(tmp_path):
    return make_split(tmp_path, dict.fromkeys(CLEAN))


@pytest.fixture
def demo(tmp_path):
    """The demo's images without their label files, and those labels as a CSV."""
    dataset, lines = load(DEMO_DATA), []
    (tmp_path / "photos").mkdir()
    for sample in dataset.samples:
        name = Path(shutil.copy(sample.path, tmp_path / "photos")).name
        for label, (x, y, w, h) in zip(sample.labels.classes, sample.labels.boxes.tolist(), strict=True):
            box = np.array([x - w / 2, y - h / 2, w, h]) * ([sample.width, sample.height] * 2)
            lines.append(",".join([name, dataset.names[label], *map(str, box)]))
    return {"data": tmp_path / "photos", "annotations": put(tmp_path / "boxes.csv", "\n".join(lines))}


def by_name(result):
    return {name: pytest.approx(value, abs=1e-4) for name, value in result.metrics.items()}


@pytest.mark.parametrize("options", [{}, {"count": 5}, {"single_cls": True}, {"classes": 1}])
def test_validation_and_score_give_the_figures_of_the_label_files(tmp_path, demo, options):
    if "classes" in options:
        options = {"classes": load(DEMO_DATA).names[1]}
    usual = yolo_eval.evaluate(data=DEMO_DATA, weights=DEMO_WEIGHTS, project=tmp_path / "usual", **RUN, **options)
    ours = yolo_eval.evaluate(**demo, weights=DEMO_WEIGHTS, project=tmp_path / "ours", **RUN, **options)
    assert usual.metrics["map50"] > 0.5
    assert ours.metrics == by_name(usual)
    figures = pytest.approx(usual.coco["bbox"].figures, abs=1e-4)
    assert ours.coco["bbox"].figures == figures
    (predictions,) = tmp_path.glob("ours/*/*_predictions.json")
    assert yolo_eval.score(predictions, **demo, plots=False, save=False, **options).coco["bbox"].figures == figures


def test_gates_apply(tmp_path, demo):
    flags = ["--data", demo["data"], "--annotations", demo["annotations"], "--weights", DEMO_WEIGHTS, "--imgsz", 256]
    flags = list(map(str, [*flags, "--device", "cpu", "--no-plots", "--project", tmp_path / "runs", "--fail-under"]))
    assert (main([*flags, "map50=0.5"]), main([*flags, "map50_95=0.999"])) == (0, 1)


def test_a_folder_of_files_is_joined_to_the_yamls_names(tmp_path, images):
    for number, row in enumerate(ROWS.splitlines()):
        put(tmp_path / f"tables/{number}.csv", row)
    dataset = load({"val": str(images), "names": ["dog", "cat"]}, annotations=tmp_path / "tables")
    assert rows_of(dataset) == {key: [[1 - label, *box] for label, *box in rows] for key, rows in CLEAN.items()}


@pytest.mark.parametrize(
    ("row", "cause", "scored"),
    [
        ("b.jpg,dog,1,2,x,4", "x.csv:4: a box is four", "ac"),
        ("b.jpg,dog,1,2,nan,4", "NaN", "ac"),
        ("b.jpg,dog,9,9,-3,4", "negative", "ac"),
        ("gone.jpg,dog,1,2,3,4", "gone.jpg, which was not found", "abc"),
    ],
)
def test_a_bad_row_skips_its_image_unless_strict(tmp_path, images, row, cause, scored):
    table = put(tmp_path / "x.csv", ROWS + row)
    dataset = load(images, annotations=table)
    assert rows_of(dataset) == {key: CLEAN[key] for key in scored}
    assert cause in dataset.skipped[0].cause
    with pytest.raises(InputError, match="--strict and gates"):
        load(images, annotations=table, fail_under="map50=0.1")


def test_empty_boxes_and_missing_masks_are_reported(tmp_path, images, capsys):
    table = put(tmp_path / "x.csv", ROWS + "b.jpg,dog,1,2,0,4")
    assert rows_of(load(images, annotations=table)) == CLEAN
    assert "1 label(s) have no width" in capsys.readouterr().err
    with pytest.raises(InputError, match="only upright boxes"):
        load(images, annotations=table, outlines=True)


def test_score_needs_no_images(tmp_path):
    found = [
        {"image_id": name[0], "category_id": label, "bbox": list(map(int, box)), "score": 0.9}
        for name, label, *box in (row.split(",") for row in ROWS.splitlines())
    ]
    given = {"annotations": put(tmp_path / "x.csv", ROWS), "plots": False, "save": False}
    for count in (0, 1):
        result = yolo_eval.score(put(tmp_path / "found.json", json.dumps(found)), count=count, **given)
        assert result.coco["bbox"].figures["ap"] == pytest.approx(1)


def test_class_numbers_are_not_matched_to_names_that_have_no_order(tmp_path, images):
    given = {"data": images, "annotations": put(tmp_path / "x.csv", ROWS)}
    for model_names in (None, ["Hund", "Katze"]):
        with pytest.raises(InputError, match="`names` in the model's order"):
            map_classes(model_names, 2, load(**given), Settings().part(DataOptions))
    folder = put(tmp_path / "found/b.txt", "1 0.5 0.25 0.5 0.25 0.9").parent
    with pytest.raises(InputError, match="`names` in the model's order"):
        yolo_eval.score(folder, **given, save=False)
    result = yolo_eval.score(folder, **given, match_classes="index", count=2, classes="dog", save=False)
    assert result.coco["bbox"].figures["ar100"] == pytest.approx(0.5)


def test_a_readers_own_columns_and_masks_reach_the_labels_and_the_truth(images):
    objects = {"a": [[0, 24, 8, 16, 16, 5], [1, 12, 20, 8, 8, 6]], "b": [[1, 16, 4, 32, 8, 7]], "c": []}
    for stem, rows in objects.items():
        put(images / f"{stem}.boxes", json.dumps(rows))
    assert rows_of(load(images)) == CLEAN
    dataset = load(images, classes="dog", outlines=True)
    assert [sample.labels.tracks.tolist() for sample in dataset.samples] == [[6], [7], []]
    truth = coco_truth(dataset, masks=True).instances["a"]
    assert (truth.tracks.tolist(), truth.masks, truth.areas.tolist()) == ([6], [[[12, 20, 20, 20, 12, 28]]], [32])
