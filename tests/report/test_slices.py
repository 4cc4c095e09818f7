"""`--slice-by`: which images form a slice, what it scores, and its gates; and the weakest slices of a report."""

import csv
import dataclasses
import json
import math

import cv2
import numpy as np
import pytest
from made_up import NAMES, classifier_result, detection_result, random_records, record, result_of, saved, scored
from support import DEMO_DATA, DEMO_WEIGHTS

import yolo_eval
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.metrics.bootstrap import score_intervals
from yolo_eval.report.decisions.grouping import group_images
from yolo_eval.report.decisions.weak_slices import Cases, find_weak_slices, weakest
from yolo_eval.report.figures import class_rows, overall_figures


def groups(how, *paths):
    found = group_images([how] if isinstance(how, str) else how, [record("", path=path).sample for path in paths])
    return {name: indices.tolist() for name, indices in found.items()}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("detect", {"eval_ious": [0.3]}),
        ("detect", {"protocol": "ultralytics"}),
        ("segment", {}),
        ("classify", {}),
    ],
)
def test_a_slice_scores_as_a_run_on_its_images(kind, options):
    result = concluded(result_of(kind, slice_by=r"(0)\.jpg", **options))
    assert [(each.name, len(each.indices) / len(result.records)) for each in result.slices] == [
        ("0", 0.1),
        (r"(not (0)\.jpg)", 0.9),
    ]
    for each in result.slices:
        alone = scored(kind, [result.records[at] for at in each.indices], NAMES, Settings(**options))
        assert each.metrics == overall_figures(alone)
        assert each.intervals == (score_intervals(alone) if len(each.indices) > 10 else {})
    if result.counts:
        totals = [sum(each.counts[name] for each in result.slices) for name in ("tp", "fp", "fn")]
        assert totals == result.counts.per_class.sum(axis=0).tolist()


def test_a_few_right_answers_are_no_certainty():
    interval = score_intervals(classifier_result(images=10, skill=99))["top1"]
    assert (interval.low, interval.high) == (pytest.approx(0.6915, abs=1e-4), 1)  # Clopper and Pearson's


def test_tied_scores_fall_as_in_a_run_on_the_slice():
    records = [
        dataclasses.replace(each, detections=each.detections.replace(scores=each.detections.scores.round(1)))
        for each in random_records(images=60)
    ]
    images = np.arange(0, 60, 2)
    part = scored("detect", records, NAMES, Settings(at_conf=0.4)).restricted_to(images)
    assert class_rows(part) == class_rows(scored("detect", records[::2], NAMES, Settings(at_conf=0.4)))


def test_a_validation_and_its_saved_predictions_give_the_slices_of_separate_runs(tmp_path):
    options = {"imgsz": 256, "rect": "image", "plots": False, "quiet": True}
    table = tmp_path / "meta.csv"
    table.write_text("image,light\n" + "".join(f"val_{n:02}.jpg,{'day' if n < 5 else 'night'}\n" for n in range(48)))
    asked = {"slice_by": f"{table}:light", "project": tmp_path, "count": 12}
    result = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, save_json=True, **asked, **options)
    alone = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, count=5, save=False, **options)
    day, night = json.loads((result.save_dir / "results.json").read_text())["slices"]
    assert (day["name"], day["images"], night["name"], night["images"]) == ("light:day", 5, "light:night", 7)
    assert day["metrics"] == overall_figures(alone)
    with (result.save_dir / "slices.csv").open() as file:
        assert float(next(csv.DictReader(file))["map50_95"]) == alone.metrics["map50_95"]
    again = yolo_eval.score(result.save_dir / "demo_predictions.json", DEMO_DATA, plots=False, quiet=True, **asked)
    assert again.slices[0].metrics == pytest.approx(day["metrics"], abs=1e-4)  # the JSON is rounded


@pytest.mark.parametrize(
    ("how", "paths", "expected"),
    [
        ("folder", ["/d/cam10/a.jpg", "/d/cam2/a.jpg", "/d/cam10/b.jpg"], {"cam2": [1], "cam10": [0, 2]}),
        ("folder", ["/d/day/images/a.jpg", "/d/night/images/a.jpg"], {"day": [0], "night": [1]}),
        ("folder", ["/d/val/a.jpg", "/d/val/x/b.jpg", "/d/val/x/y/c.jpg"], {".": [0], "x": [1], "x/y": [2]}),
        ("folder", ["/d/val/a.jpg"], {"val": [0]}),
        ("day|night", ["/d/night_1.jpg", "/d/1.jpg"], {"night": [0], "(not day|night)": [1]}),
        (r"/(\w)_(\d)", ["/d/a_1.jpg", "/d/a_2.jpg"], {"a/1": [0], "a/2": [1]}),
        (["folder", r"(?P<n>\d)"], ["/a/1.jpg", "/b/1.jpg"], {"a": [0], "b": [1], "n:1": [0, 1]}),
    ],
)
def test_folders_and_expressions(how, paths, expected):
    assert list(groups(how, *paths).items()) == list(expected.items())


PATHS = ["/new/val/007.jpg", "/new/val/b.1.png", "/new/val/c.jpg"]


@pytest.mark.parametrize(
    "content",
    [
        b"image,light\n007.jpg,day\nb.1.png,night\nabsent.jpg,day\n",
        b"\xef\xbb\xbfsep=;\r\nFile Name;Light;\r\n7;day;\r\n;;\r\nb.1; night ;\r\nc;;\r\n",
        "My images\n\nlight\tphoto\nday\tC:\\old\\val\\007.JPG\nnight\tval/b.1.png\nday\ttrain/c.jpg".encode("utf-16"),
        b",id,filename,light\n0,9,007.jpg,day\n1,7,b.1.png,night\n1,7,b.1.png,Night\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "meta.csv").write_bytes(content)
    assert groups(f"{tmp_path}/meta.csv:light", *PATHS) == {"light:day": [0], "light:night": [1], "light:(none)": [2]}


@pytest.mark.parametrize(
    ("how", "content", "message"),
    [
        ("folders", "", "matches no image's path, such as /new/val/007.jpg"),
        ("(cam", "", "unterminated subpattern"),
        (["folder", "val"], "", "also makes a slice called 'val'"),
        ("absent.csv:light", "", "absent.csv: No such file"),
        ("m.csv:lihgt", "image,light\nc.jpg,day", "needs a header with 'lihgt'"),
        ("m.csv", "image,light,camera\nc.jpg,day,1", "say which of light, camera"),
        ("m.csv", "image,light\n007.jpg,", "'light' is empty for every image"),
        ("m.csv", "image,light\nz.jpg,day", "holds z.jpg, and names no image"),
        ("m.csv", "image,light\nc.jpg,day\nc.jpg,night", "m.csv:3: .* has 'night' here, and 'day' on line 2"),
        ("m.csv", "image,light\nc.jpg,day, wet", "m.csv:2: 3 cells under 2 titles"),
        ("m.csv", "image,light\nc.jpg,day", "may be /new/val/c.jpg or /new/test/c.jpg"),
    ],
)
def test_what_cannot_be_sliced_is_refused(tmp_path, monkeypatch, how, content, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        groups(how, *PATHS, "/new/test/c.jpg")


def test_too_many_slices_are_refused():
    with pytest.raises(InputError, match="1001 slices, and the limit is 1000"):
        groups(r"\d+", *(f"{number}.jpg" for number in range(1001)))


def test_gates_on_slices():
    cat, dog = (10, 10, 90, 90, 0), (100, 100, 200, 200, 1)
    records = [
        record("1", [cat, dog], [(*cat, 0.9), (*dog, 0.9)], "/d/day/1.jpg"),
        record("2", [cat], [(*dog, 0.8)], "/d/n@ght/2.jpg"),
        record("3", [], [(*cat, 0.7), (*dog, 0.7)], "/d/empty/3.jpg"),
    ]
    under = ["recall@*=0.5", "dog:recall@*=0.5", "*:recall@day=1", "map50@empty=0", "dog:recall@n@ght=0"]
    options = {"fail_under": under, "fail_over": "false_alarms@*=1", "at_conf": 0.5, "slice_by": "folder"}
    result = concluded(detection_result(records, **options))
    assert [(gate.metric, str(gate.value), gate.passed) for gate in result.gates] == [
        ("recall@day", "1.0", True),
        ("recall@n@ght", "0.0", False),
        ("dog:recall@day", "1.0", True),
        ("cat:recall@day", "1.0", True),
        ("dog:recall@day", "1.0", True),
        ("map50@empty", "nan", False),
        ("dog:recall@n@ght", "nan", False),
        ("false_alarms_per_image@day", "0.0", True),
        ("false_alarms_per_image@empty", "2.0", False),
        ("false_alarms_per_image@n@ght", "1.0", True),
    ]
    assert math.isnan(result.slices[1].metrics["map50"])
    for gate, message in [("map50@dusk=0", "the slices are day, empty, n@ght"), ("bbox_ap@day=0", "unknown metric")]:
        with pytest.raises(InputError, match=message):
            concluded(dataclasses.replace(result, settings=Settings(slice_by="folder", fail_under=gate)))


@pytest.mark.parametrize(
    ("images", "share", "togetherness"), [(40, 0.6, 0.3), (60, 0.97, 0.1), (300, 0.9, 0.6), (300, 0.2, 0.9)]
)
def test_shuffled_data_has_no_weak_slices(images, share, togetherness):
    """Images differ in difficulty, in their objects' size and in how many they have, but by chance alone."""
    random, trials, alarms = np.random.default_rng(0), 200, 0
    everyone, strength = np.arange(images), 1 / togetherness - 1
    for _ in range(trials):
        total = random.geometric(1 / 7, images)
        owners = np.repeat(everyone, total)
        found = random.random(len(owners)) < random.beta(share * strength, (1 - share) * strength, images)[owners]
        sizes = (random.uniform(10, 200, images)[owners] * random.uniform(0.8, 1.2, len(owners))).round()
        right = np.bincount(owners, found)
        by_image = {"objects per image": total, "brightness": random.permutation(images), "blur": random.random(images)}
        cases = [Cases(name, "recall", everyone, values, right, total, images) for name, values in by_image.items()]
        alarms += bool(weakest([*cases, Cases("object size", "recall", owners, sizes, found, owners >= 0, images)]))
    assert alarms <= 0.01 * trials


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """Of 120 images, every fourth is dark, and those that follow are blurred."""
    folder, random = tmp_path_factory.mktemp("photographs"), np.random.default_rng(0)
    for number in range(120):
        pixels = random.integers(40 if number % 4 == 0 else 256, size=(48, 64, 3), dtype=np.uint8)
        cv2.imwrite(str(folder / f"{number}.png"), cv2.blur(pixels, (9, 9)) if number % 4 == 1 else pixels)
    return folder


@pytest.mark.parametrize(
    ("is_hard", "attribute", "start"),
    [
        (lambda image, count, side: image % 4 == 0, "brightness", "dark images"),
        (lambda image, count, side: image % 4 == 1, "blur", "blurred images"),
        (lambda image, count, side: count == 5, "objects per image", "crowded images (objects: 5 or more)"),
        (lambda image, count, side: side == 10, "object size", "objects of up to 10 px"),
        (lambda image, count, side: False, None, None),
    ],
)
def test_a_planted_weakness_is_named(photographs, is_hard, attribute, start):
    random, records, outcomes = np.random.default_rng(1), [], {True: [], False: []}
    for image in range(120):
        count, labels, found = image % 5 + 1, [], []
        for place, side in enumerate(random.choice([10, 20, 30, 40], count)):
            labels.append((60 * place, 0, 60 * place + side, side, 0))
            hard = is_hard(image, count, side)
            outcomes[hard].append(random.random() < (0.3 if hard else 0.9))
            found += [(*labels[-1], 0.9)] * outcomes[hard][-1]
        records.append(record(str(image), labels, found, str(photographs / f"{image}.png")))
    weak = find_weak_slices(scored("detect", records, NAMES, Settings(at_conf=0.5)))
    assert [each.attribute for each in weak] == [attribute] * bool(attribute)
    for each in weak:
        assert each.name.startswith(start)
        assert (each.figure, each.value, each.others) == ("recall", np.mean(outcomes[True]), np.mean(outcomes[False]))


def test_a_classifier_is_sliced_by_its_pixels(photographs):
    answers = classifier_result(images=400, skill=1.0)
    right, wrong = (
        [answers.records[at] for at in np.flatnonzero(side(answers.main.found_by, 0))]
        for side in (np.greater_equal, np.less)
    )
    records = [(wrong if image % 4 == 0 else right)[image] for image in range(120)]
    samples = [dataclasses.replace(each.sample, path=f"{photographs}/{at}.png") for at, each in enumerate(records)]
    records = [dataclasses.replace(each, sample=sample) for each, sample in zip(records, samples, strict=True)]
    [weak] = find_weak_slices(scored("classify", records, NAMES, Settings()))
    assert (weak.attribute, weak.figure, weak.value, weak.others) == ("brightness", "top1", 0, 1)
    assert weak.indices.tolist() == list(range(0, 120, 4))


def test_the_reports_figures_reach_results_json_and_are_computed_once(tmp_path, monkeypatch):
    from yolo_eval.report.decisions import analysis

    calls = []
    monkeypatch.setattr(analysis, "score_intervals", lambda result: calls.append(1) or score_intervals(result))
    result = detection_result(report=True, plots=False)
    data = json.loads((saved(result, tmp_path) / "results.json").read_text())
    assert calls == [1]
    assert data["intervals"] == {name: vars(interval) for name, interval in score_intervals(result).items()}
    assert (data["error_costs"], data["weak_slices"]) == (vars(analysis.analysed(result).error_costs), [])
    data = json.loads((saved(detection_result(plots=False), tmp_path) / "results.json").read_text())
    assert [data[key] for key in ("intervals", "error_costs", "weak_slices", "slices")] == [None, None, None, []]


@pytest.mark.parametrize("title", ["photo_name", "shot"])
def test_a_column_that_numbers_the_rows_is_not_taken_for_numeric_stems(tmp_path, title):
    (table := tmp_path / "meta.csv").write_text(f"id,{title},weather\n0,001.jpg,sun\n1,000.jpg,rain\n")
    assert groups(f"{table}:weather", "a/000.jpg", "a/001.jpg") == {"weather:rain": [0], "weather:sun": [1]}


def test_two_columns_of_numbers_that_both_fit_are_refused(tmp_path):
    (table := tmp_path / "meta.csv").write_text("id,shot,weather\n0,1,sun\n1,0,rain\n")
    with pytest.raises(InputError, match="'id' and 'shot' may each name the images"):
        groups(f"{table}:weather", "a/000.jpg", "a/001.jpg")


def test_rows_of_another_splits_images_folder_are_ignored(tmp_path):
    rows = "image,weather\n/old/train/images/1.jpg,fog\n/old/valid/images/2.jpg,sun\n"
    (table := tmp_path / "meta.csv").write_text(rows)
    found = groups(f"{table}:weather", "/new/valid/images/1.jpg", "/new/valid/images/2.jpg")
    assert found == {"weather:(none)": [0], "weather:sun": [1]}
