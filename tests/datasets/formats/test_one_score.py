"""Every format of the same boxes gives the same score, in a validation and in `score`."""

import numpy as np
import pytest
from dataset_builders import load
from label_writers import labelme_shape, put_labelme
from support import needs_the_references_libraries

import yolo_eval
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate

SPELLINGS = ["aeroplane=airplane", "motorbike=motorcycle", "sofa=couch", "tvmonitor=tv"]
SPELLINGS += ["diningtable=dining table", "pottedplant=potted_plant"]
VOC = {"class_map": SPELLINGS, "count_difficult": True}
FORMATS = ["voc", "cvat.xml", "labelme", "darknet/obj.data", "coco.json"]


@pytest.fixture(scope="module")
def first_run(shared, tmp_path_factory):
    """Saves the predictions of all the model's classes that the data has."""
    run = {"project": tmp_path_factory.mktemp("runs"), "save_json": True, "plots": False, "device": "cpu"}
    return yolo_eval.evaluate(shared / "datasets/voc100/voc", shared / "weights/yolov5n.pt", **run, **VOC)


def by_name(result):
    scores = result.shapes["boxes"].scores
    return {result.names[index]: ap for index, ap in zip(scores.classes, scores.ap.mean(axis=1), strict=True)}


def headline(result):
    return [result.metrics["map50"], result.metrics["map50_95"]]


@needs_the_references_libraries
def test_yolov5ns_score_on_voc(first_run):
    assert headline(first_run) == pytest.approx([0.762, 0.483], abs=0.0005)


@pytest.mark.parametrize("labels", FORMATS)
def test_yolov5n_scores_alike_on_five_formats(shared, first_run, labels):
    """The model runs on all the images once. Each format then scores those detections, and validates a few images."""
    folder, run = shared / "datasets/voc100", first_run
    assert (len(run.records), sum(len(record.labels) for record in run.records)) == (100, 273)
    given = {"data": folder / "images", "annotations": folder / labels}
    ways = [given, {"data": folder / labels}] + [{"annotations": folder / labels}] * (labels != "darknet/obj.data")
    (saved,) = run.save_dir.glob("*_predictions.json")
    for result in (yolo_eval.score(saved, save=False, **way, **VOC) for way in ways):
        assert headline(result) == pytest.approx(headline(run), abs=1e-4)
        assert by_name(result) == pytest.approx(by_name(run), abs=1e-4)
        assert result.coco["bbox"].figures["ap"] == pytest.approx(run.coco["bbox"].figures["ap"], abs=1e-4)
    few = Settings(weights=shared / "weights/yolov5n.pt", device="cpu", count=6, **VOC)
    assert by_name(validate(few.replace(**given))) == pytest.approx(by_name(validate(few.replace(data=folder / "voc"))))


@pytest.mark.parametrize(
    ("data", "weights", "figure"),
    [("coco-seg.yaml", "yolov5n-seg-small.pt", "mask_map50"), ("dota.yaml", "yolo11n-obb.pt", "map50")],
)
def test_labelmes_polygons_score_as_the_label_files_do(shared, tmp_path, data, weights, figure):
    settings = Settings(data=shared / "datasets" / data, weights=shared / "weights" / weights, count=6, device="cpu")
    dataset = load(settings.data, outlines=True, count=6)
    for sample in dataset.samples:
        size, labels = (sample.width, sample.height), sample.labels
        shapes = [
            labelme_shape(dataset.names[label], *(outline.astype(np.float64) * size).ravel().tolist(), kind="polygon")
            for label, outline in zip(labels.classes, labels.masks, strict=True)
        ]
        put_labelme(tmp_path, {sample.key: shapes}, {sample.key: size})
    listed = {"val": [sample.path for sample in dataset.samples], "names": dataset.names}
    usual, ours = validate(settings), validate(settings.replace(data=listed, annotations=tmp_path))
    assert usual.metrics[figure] > 0.1
    assert ours.metrics == pytest.approx(usual.metrics, abs=1e-4)

    # Marking the first image's objects as difficult leaves the other images' matches as they were, in every shape.
    file = tmp_path / f"{dataset.samples[0].key}.json"
    file.write_text(file.read_text().replace('"shape_type"', '"difficult": true, "shape_type"'))
    marked = validate(settings.replace(data=listed, annotations=tmp_path))
    is_other = [record.sample.key != dataset.samples[0].key for record in marked.records]
    for name in marked.shapes:
        found = [(result.shapes[name].matches[:, 0] >= 0) for result in (ours, marked)]
        of_others = np.repeat(is_other, [len(record.labels) for record in ours.records])
        assert found[1].tolist() == found[0][of_others].tolist() != found[0].tolist()
