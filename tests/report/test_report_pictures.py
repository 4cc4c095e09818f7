"""Plots, mosaics and the study's files."""

import dataclasses
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from made_up import AWKWARD_NAMES, HEIGHT, WIDTH, classifier_result, detection_result, record, result_of, saved

from yolo_eval.core.records import Placement
from yolo_eval.core.result import Confusion
from yolo_eval.report.figures import most_confused
from yolo_eval.report.files.study import save_study
from yolo_eval.report.outlines import label_outline
from yolo_eval.report.plots.canvas import ACCENT, class_colour
from yolo_eval.report.plots.charts import Axis, Series, heat_map, line_chart
from yolo_eval.report.plots.lettering import legible_names, lettering
from yolo_eval.report.plots.mosaics import TILE_SIDE, make_preview, mosaic_makers

CURVES = [f"{letters}_curve.png" for letters in ("PR", "F1", "P", "R")]
COMMON = ["confusion_matrix.png", "val_batch0_labels.jpg", "val_batch0_pred.jpg"]


def pictures(folder):
    return {path.name: cv2.imread(str(path)) for path in folder.iterdir() if path.suffix in (".png", ".jpg")}


def extent(pixels, paint):
    """Left, top, width and height of what has exactly this colour."""
    return cv2.boundingRect((pixels == paint).all(axis=2).astype(np.uint8))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "curves"),
    [("detect", CURVES), ("segment", [shape + name for shape in ("Box", "Mask") for name in CURVES]), ("classify", [])],
)
def test_each_kind_draws_its_pictures_whatever_the_names(tmp_path, capfd, kind, curves):
    drawn = pictures(saved(result_of(kind, [*AWKWARD_NAMES, "", "قطة", "\udcff"]), tmp_path))
    assert set(drawn) == {*COMMON, *curves}
    assert all(
        500 < min(pixels.shape[:2]) <= max(pixels.shape) < 2500 and pixels.std() > 5 for pixels in drawn.values()
    )
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[], [(0, 0, 50, 50, 0)]])
def test_a_run_without_detections_has_pictures(tmp_path, labels):
    assert set(pictures(saved(detection_result([record("1", labels)], ["only"]), tmp_path))) == {*COMMON, *CURVES}


def test_a_thousand_classes_make_a_readable_matrix(tmp_path):
    result = classifier_result([f"class number {index}" for index in range(1000)], images=500)
    assert max(pictures(saved(result, tmp_path))["confusion_matrix.png"].shape) < 2000


def test_the_most_confused_classes_are_both_sides_of_the_largest_errors():
    matrix = np.diag([9, 9, 9, 9, 50, 9])
    matrix[5, 1], matrix[0, 2] = 4, 1
    assert most_confused(Confusion.of_matrix(matrix, 6), 2).tolist() == [1, 5]
    assert most_confused(Confusion.of_matrix(matrix, 6), 5).tolist() == [0, 1, 2, 4, 5]


def test_a_line_lands_where_its_values_say():
    unit = Axis.covering("", 0, 1)
    whole, part = (
        extent(line_chart("", unit, unit, [Series(np.array(x), np.array(y), ACCENT, 3)]).pixels, ACCENT)
        for x, y in (([0.0, 1], [0.0, 1]), ([0.5, 0.75], [0.9, 1]))
    )
    assert (part[0] - whole[0]) / whole[2] == pytest.approx(0.5, abs=0.01)
    assert (part[1], part[3] / whole[3]) == (pytest.approx(whole[1], abs=1), pytest.approx(0.1, abs=0.01))


def test_a_dots_label_stands_beside_it():
    axis, line = Axis.covering("", 0, 1), Series(np.array([0.1, 0.5]), np.array([0.1, 0.5]), ACCENT, 3, dots=[1])
    plain, labelled = (
        line_chart("", axis, axis, [dataclasses.replace(line, dot_labels=labels)]).pixels for labels in ([], ["640"])
    )
    dot = np.argwhere(plain != line_chart("", axis, axis, [dataclasses.replace(line, dots=[])]).pixels).mean(axis=0)
    offsets = (np.argwhere(plain != labelled) - dot)[:, :2]
    assert 0 < offsets.min() < offsets.max() < 60


def test_the_matrix_has_predicted_classes_as_rows():
    def cell(row, column):
        counts = np.zeros((3, 3), int)
        counts[row, column] = 1
        pixels = heat_map("", "", ["a", "b", "c"], counts, counts.astype(float)).pixels
        darkest = (pixels == (0x6B, 0x30, 0x08)).all(axis=2)
        return np.median(np.argwhere(darkest), axis=0)

    down, across = cell(0, 2) - cell(0, 0)
    assert (down, across > 100) == (0, True)


@pytest.mark.parametrize(
    ("low", "high", "ends"), [(0, 1, (0, 1)), (0.31, 0.47, (0.3, 0.5)), (0, 0, (0, 0.2)), (0, 870, (0, 1000))]
)
def test_an_axis_covers_its_values_in_round_steps(low, high, ends):
    assert Axis.covering("", low, high).ticks[[0, -1]] == pytest.approx(ends)


def test_long_text_is_cut_and_undrawable_names_become_their_index():
    assert 80 < lettering("long " * 500, 20, 100).shape[1] <= 100
    assert legible_names(["Größe", "кот", "\U000f0000"]) == ["Größe", "кот", "class 2"]


def test_a_preview_is_a_small_copy_that_keeps_the_placement():
    canvas = np.zeros((TILE_SIDE, 2 * TILE_SIDE, 3), np.uint8)
    preview = make_preview(1, canvas, Placement(100, 200, 4, 4, 48, 24))
    assert (preview.pixels.shape, preview.placement) == (
        (TILE_SIDE // 2, TILE_SIDE, 3),
        Placement(100, 200, 2, 2, 24, 12),
    )
    small = canvas[:32, :32]
    assert not np.shares_memory(make_preview(0, small, preview.placement).pixels, small)


def test_mosaics_show_labels_and_confident_masks_in_place():
    found = [(100, 100, 200, 160, 1, 0.26), (20, 40, 60, 80, 2, 0.25)]
    result = detection_result([record("1", [(120, 60, 300, 200, 0)], found)], masks=True)
    makers = mosaic_makers(result.records, result.names)
    labels, predicted = (makers[f"val_batch0_{name}.jpg"]().pixels for name in ("labels", "pred"))
    left, top, *size = extent(predicted, (114, 114, 114))
    assert size == [WIDTH, HEIGHT]
    assert extent(labels, class_colour(0))[::2] == (left + 120, 181)
    assert extent(predicted, class_colour(1))[::2] == (left + 100, 101)
    assert extent(predicted, class_colour(2)) == (0, 0, 0, 0)
    assert predicted[top + 130, left + 190].tolist() != [114] * 3  # inside the ellipse
    assert predicted[top + 155, left + 195].tolist() == [114] * 3  # inside its box only


@pytest.mark.parametrize("outline", [np.array([[0.25, 0.5], [0.5, 0.5], [0.5, 1]]), [[80, 120, 160, 120, 160, 240]]])
def test_label_polygons_become_rings_in_pixels(outline):
    each = record("1", [(80, 120, 160, 240, 0)])
    each = dataclasses.replace(
        each, sample=dataclasses.replace(each.sample, labels=each.sample.labels.replace(masks=[outline]))
    )
    (ring,) = label_outline(each, 0)
    assert sorted(ring.tolist()) == [[80, 120], [160, 120], [160, 240]]


def test_plots_import_neither_matplotlib_nor_torch(tmp_path):
    script = (
        "import pathlib, sys, made_up\n"
        "made_up.saved(made_up.result_of('detect', report=True), pathlib.Path(sys.argv[1]))\n"
        "print({'matplotlib', 'torch'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent).strip() == b"set()"
    )


def test_study_files(tmp_path):
    rows = [[0.5, 0.25, 0.123456, 0.1 * size, 0, 0, 0, 0.1, 12345.6 * size, 1] for size in (1, 2)]
    save_study({"n": rows, "s": np.multiply(rows, 2)}, [256, 384], "coco", tmp_path)
    text = (tmp_path / "study_coco_n.txt").read_text()
    np.savetxt(tmp_path / "numpy.txt", rows, fmt="%10.4g")
    assert text == (tmp_path / "numpy.txt").read_text()
    with zipfile.ZipFile(tmp_path / "study.zip") as archive:
        assert archive.namelist() == ["study_coco_n.txt", "study_coco_s.txt"]
        assert archive.read("study_coco_n.txt").decode() == text
    assert extent(pictures(tmp_path)["study.png"], class_colour(1))[3] > 400
