"""`compare` with saved runs, files of predictions and `Result`s."""

import dataclasses
import json
import math
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from support import DEMO_DATA, DEMO_WEIGHTS, ROOT, copy_demo, run_command

import yolo_eval
from yolo_eval import InputError
from yolo_eval.commands.compare.models import OpenModels
from yolo_eval.commands.export.run import InputShape, export_model
from yolo_eval.network.load import load_network

SMALL = {"imgsz": 160, "count": 12}
SILENT = {"quiet": True, "save": False}


def compare(*given, **options):
    return yolo_eval.compare(given, **SILENT | options)


def codes(difference):
    return [each.code for each in (*difference.causes, *difference.notes)]


def bounds(difference):
    return {name: (each.value, each.low, each.high) for name, each in difference.metrics.items()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = tmp_path_factory.mktemp("runs")
    options = {
        "plain": {},
        "json": {"save_json": True},
        "txt": {"save_txt": True, "save_conf": True},
        "large": {"save_json": True, "imgsz": 256},
    }
    usual = {"project": project, "plots": False, "quiet": True, **SMALL}
    return {
        name: yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, name=name, **usual | own) for name, own in options.items()
    }


@pytest.fixture
def no_model_may_run(monkeypatch):
    monkeypatch.setattr(OpenModels, "score", lambda _: pytest.fail("the refusal came after the expensive work"))


def edited(result, folder, edit):
    """A copy of a run's folder, whose results.json `edit` has changed."""
    shutil.copytree(result.save_dir, folder)
    data = json.loads((folder / "results.json").read_text())
    edit(data)
    (folder / "results.json").write_text(json.dumps(data, sort_keys=True))
    return folder


def as_released(data):
    """Only the keys and the settings that release 0.1.0 wrote."""
    released = json.loads((ROOT / "tests/report/results_format_1.json").read_text())
    for part, old in ((data, released), (data["settings"], released["settings"])):
        for key in part.keys() - old.keys():
            del part[key]


def move_a_label(data):
    file = data.parent / "demo/labels/val/val_03.txt"
    name, x, *rest = file.read_text().split(" ")
    file.write_text(" ".join([name, f"{float(x) - 0.02:.6f}", *rest]))
    return data


def test_an_ordinary_run_gives_a_model_its_settings_and_says_what_is_missing(runs):
    comparison = compare(runs["plain"].save_dir, DEMO_WEIGHTS, max_drop=0)
    (difference,) = comparison.differences
    assert comparison.passed and difference.entry.metrics == comparison.baseline.metrics == runs["plain"].metrics
    assert all(value == 0 and math.isnan(low) for value, low, _ in bounds(difference).values())
    assert codes(difference) == ["unpaired"] and "--save-json" in difference.notes[0].message
    assert comparison.baseline.result is None and not difference.changes


@pytest.mark.parametrize("name", ["json", "txt"])
def test_a_run_with_predictions_is_paired_with_its_own_model_and_nothing_changes(runs, name):
    (difference,) = compare(runs[name].save_dir, DEMO_WEIGHTS).differences
    assert [value for value, *_ in bounds(difference).values()] == [0] * 4
    assert max(abs(each) for three in bounds(difference).values() for each in three) < 0.001
    changes = difference.changes["boxes"]
    assert changes.total("kept") > 30 and changes.total("lost") == changes.total("gained") == 0
    assert not codes(difference)


def test_one_model_at_two_sizes_is_the_same_from_one_command_two_runs_or_two_results(runs):
    live = compare(DEMO_WEIGHTS, data=DEMO_DATA, imgsz="160,256", count=12)
    results = compare(runs["json"], runs["large"])
    saved = compare(runs["json"].save_dir, runs["large"].save_dir / "results.json")
    assert [entry.name for entry in live.entries] == [entry.name for entry in results.entries]
    assert [entry.name for entry in (*live.entries, *saved.entries)] == ["demo.pt@160", "demo.pt@256", "json", "large"]
    expected = bounds(live.differences[0])
    assert expected["map50_95"][0] == runs["large"].metrics["map50_95"] - runs["json"].metrics["map50_95"] > 0.05
    for (difference,) in (results.differences, saved.differences):
        assert bounds(difference) == {name: pytest.approx(three, abs=0.002) for name, three in expected.items()}
        assert difference.changes == live.differences[0].changes
        assert "different-input-size" in codes(difference)


def test_a_model_scores_exactly_as_its_own_predictions_do_from_anywhere(runs, tmp_path):
    moved = shutil.copy(runs["json"].save_dir / "demo_predictions.json", tmp_path / "results.json")
    given = [moved, DEMO_WEIGHTS, runs["json"].save_dir, runs["json"], runs["json"].save_dir / "demo_predictions.json"]
    comparison = yolo_eval.compare(dict(zip("abcde", given, strict=True)), **SILENT)
    assert [entry.source for entry in comparison.entries] == ["predictions", "model", "run", "result", "predictions"]
    assert comparison.baseline.metrics == yolo_eval.score(moved, DEMO_DATA, count=12, **SILENT).metrics
    for difference in comparison.differences:
        assert list(bounds(difference).values()) == [(0, 0, 0)] * 4


@pytest.mark.parametrize("saving", [{"save_json": True}, {"save_txt": True, "save_conf": True}])
def test_a_score_that_was_rounded_down_to_the_threshold_still_counts(runs, tmp_path, saving):
    scores = np.concatenate([record.detections.scores for record in runs["json"].records]).astype(float)
    lowest = next(score for score in np.sort(scores[scores > 0.5]) if score - round(score, 5) > 1e-6)
    options = {"conf_thres": round(lowest, 5), "project": tmp_path, "plots": False, "quiet": True}
    run = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, **SMALL, **saving, **options)
    file = run.save_dir / ("labels" if "save_txt" in saving else "demo_predictions.json")
    comparison = compare(run.save_dir, file, max_drop=0)
    assert comparison.passed and list(bounds(comparison.differences[0]).values()) == [(0, 0, 0)] * 4
    counts = [sum(len(record.detections) for record in each.records) for each in (run, comparison.entries[1].result)]
    assert counts[0] == counts[1]


def test_a_run_of_score_and_its_file_drop_the_same_scores(runs, tmp_path):
    file = shutil.copy(runs["json"].save_dir / "demo_predictions.json", tmp_path)
    options = {"conf_thres": json.loads(Path(file).read_text())[0]["score"], "count": 12}
    run = yolo_eval.score(file, DEMO_DATA, project=tmp_path, plots=False, quiet=True, **options)
    (difference,) = compare(run.save_dir, file, **options).differences
    assert list(bounds(difference).values()) == [(0, 0, 0)] * 4


def test_without_a_threshold_a_model_meets_a_whole_file(tmp_path):
    options = {"conf_thres": 0, "imgsz": 96, "count": 4}
    run = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, save_json=True, project=tmp_path, plots=False, **options)
    own = run.save_dir / "demo_predictions.json"
    live = compare(DEMO_WEIGHTS, shutil.copy(own, tmp_path), data=DEMO_DATA, **options)
    for comparison in (live, compare(run.save_dir, own)):
        assert list(bounds(comparison.differences[0]).values()) == [(0, 0, 0)] * 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"conf_thres": 0}, "--conf-thres 0.001 against --conf-thres 0"),
        ({"count": 0}, r"other images \(12 and 48"),
        ({"iou_type": "segm"}, "--iou-type segm does not apply to demo.pt"),
    ],
)
def test_a_model_that_cannot_meet_a_file_is_not_run(runs, no_model_may_run, options, cause):
    with pytest.raises(InputError, match=cause):
        compare(DEMO_WEIGHTS, runs["json"].save_dir / "demo_predictions.json", **options)


def test_a_model_is_not_run_for_a_report_that_cannot_pair_it(no_model_may_run):
    other_iou = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, at_iou=0.75, **SMALL, **SILENT)
    with pytest.raises(InputError, match="--report cannot pair"):
        compare(other_iou, DEMO_WEIGHTS, report=True, save=True)


def test_no_model_is_run_if_the_second_does_not_fit_the_data(tmp_path, no_model_may_run):
    network = load_network(DEMO_WEIGHTS)
    reordered = export_model(dataclasses.replace(network, names=network.names[::-1]), InputShape(1, 64, 64))
    onnx.save(reordered, tmp_path / "reordered.onnx")
    with pytest.raises(InputError, match="class names in another order"):
        compare(DEMO_WEIGHTS, tmp_path / "reordered.onnx", data=DEMO_DATA)


def test_another_tools_folder_and_a_cap_that_only_a_file_gets(runs, tmp_path):
    shutil.copy(runs["json"].save_dir / "demo_predictions.json", tmp_path)
    capped = yolo_eval.score(tmp_path / "demo_predictions.json", DEMO_DATA, count=12, max_det=3, **SILENT)
    (difference,) = compare(runs["json"].save_dir, tmp_path, max_det=3).differences
    assert difference.entry.metrics == capped.metrics == compare(capped, tmp_path).baseline.metrics
    assert "--max-det 3 against --max-det 300" in difference.causes[0].evidence


def test_a_run_of_score_is_paired_through_the_file_that_it_read(runs, tmp_path):
    weak, strong = (runs[name].save_dir / "demo_predictions.json" for name in ("json", "large"))
    file = shutil.copy(weak, tmp_path)
    folder = yolo_eval.score(file, DEMO_DATA, count=12, project=tmp_path, plots=False, quiet=True).save_dir
    (paired,) = compare(folder, runs["large"].save_dir).differences
    assert paired.metrics["map50_95"].low > 0
    shutil.copy(strong, file)
    (unpaired,) = compare(folder, runs["large"].save_dir).differences
    assert unpaired.metrics["map50_95"].value == paired.metrics["map50_95"].value
    assert not unpaired.has_intervals and "now give bbox_ap" in unpaired.notes[0].message


def test_a_run_of_the_first_release_is_a_baseline_as_far_as_its_files_allow(runs, tmp_path):
    plain, with_json = (edited(runs[name], tmp_path / name, as_released) for name in ("plain", "json"))
    alone = shutil.copy(plain / "results.json", tmp_path / "baseline.json")
    for baseline, notes in ((plain, ["unpaired"]), (alone, ["unpaired"]), (with_json, [])):
        (difference,) = compare(baseline, runs["json"]).differences
        assert difference.metrics["map50_95"].value == 0
        assert codes(difference) == ["unverified-data", *notes]
    with pytest.raises(InputError, match="seems to have been scored on other labels"):
        compare(with_json, DEMO_WEIGHTS, data=move_a_label(copy_demo(tmp_path)))
    alone.write_text(alone.read_text().replace("demo.pt", "with-nms.onnx"))
    assert "go by COCO AP" in compare(alone, runs["json"]).markdown()
    released = ROOT / "tests/report/results_format_1.json"
    assert compare(released, released).baseline.metrics["map50_95"] == 0.4605


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protocol": "ultralytics"}, "--protocol yolov5 against --protocol ultralytics"),
        ({"conf_thres": 0.25}, "--conf-thres 0.001 against --conf-thres 0.25"),
        ({"conf_thres": 0}, "--conf-thres 0.001 against --conf-thres 0"),
        ({"single_cls": True}, "other labels|other rules"),
        ({"classes": "star"}, "other labels.*no --classes against --classes star"),
        ({"count": 0}, r"other images \(12 and 48"),
        ({"task": "train"}, "other (images|labels).*--task val against --task train"),
        ({"at_conf": 0.5}, "--at-conf needs the detections of plain"),
        ({"slice_by": "folder"}, "--slice-by needs the detections of plain"),
        ({"layers": True}, "--layers does not apply"),
        ({"category_ids": "coco"}, "--category-ids does not apply"),
    ],
)
def test_a_model_that_would_be_scored_otherwise_is_not_run(runs, tmp_path, no_model_may_run, options, cause, is_old):
    baseline = edited(runs["plain"], tmp_path / "plain", as_released if is_old else dict)
    with pytest.raises(InputError, match=cause):
        compare(baseline, DEMO_WEIGHTS, **options)


def test_changed_labels_and_changed_images_are_refused(runs, tmp_path):
    data = copy_demo(tmp_path)
    assert compare(runs["plain"].save_dir, DEMO_WEIGHTS, data=data, max_drop=0).passed
    image = str(tmp_path / "demo/images/val/val_01.jpg")
    cv2.imwrite(image, cv2.imread(image) // 2)
    for baseline in (runs["plain"].save_dir, runs["json"].save_dir / "demo_predictions.json"):
        with pytest.raises(InputError, match="a file has changed"):
            compare(baseline, DEMO_WEIGHTS, data=data)
    with pytest.raises(InputError, match="some were moved"):
        compare(runs["plain"].save_dir, DEMO_WEIGHTS, data=move_a_label(data))
    # The files of predictions can still be scored on the new labels, and the runs keep the figures that they had.
    folders = [runs[name].save_dir for name in ("json", "large")]
    (rescored,) = compare(*(folder / "demo_predictions.json" for folder in folders), data=data).differences
    (recorded,) = compare(*folders, data=data).differences
    assert rescored.has_intervals and rescored.entry.metrics != runs["large"].metrics == recorded.entry.metrics
    assert "the dataset now has other labels" in recorded.notes[0].message


def test_labels_in_another_order_and_with_fewer_digits_are_the_same_labels(runs, tmp_path):
    data = copy_demo(tmp_path)
    for file in (tmp_path / "demo/labels/val").iterdir():
        rows = [line.split() for line in file.read_text().splitlines()[::-1]]
        file.write_text("".join(f"{row[0]} {' '.join(f'{float(x):.5f}' for x in row[1:])}\n" for row in rows))
    again = yolo_eval.evaluate(data, DEMO_WEIGHTS, **SMALL, **SILENT)
    (difference,) = compare(runs["plain"], again).differences
    assert set(codes(difference)) - {"rounded-labels"} == {"unpaired"}
    assert difference.has_intervals and not difference.changes  # rows that do not correspond are not compared
    assert compare(runs["json"].save_dir, DEMO_WEIGHTS, data=data).differences[0].changes["boxes"].total("lost") == 0


def setting(**changes):
    return lambda data: data["settings"].update(changes)


@pytest.mark.parametrize(
    ("edit", "options", "cause"),
    [
        (setting(protocol="yolov5-7.0"), {}, "other rules"),
        (setting(conf_thres=0.1), {}, "other rules"),
        (setting(timed=True), {}, "timed a model"),
        (setting(imgsz="large"), {}, "results.json: not the results of one run: --imgsz"),
        (lambda data: data.update(format_version=2), {}, "has format 2"),
        (lambda data: data["metrics"].pop("map50"), {}, "lacks `map50`"),
        (lambda data: data.pop("classes"), {}, "not the results of one run"),
        (lambda data: data["images"]["skipped"].append({}), {"max_drop": 0.1}, "left out 1 images"),
        (dict, {"imgsz": 64}, "--imgsz does not apply"),
        (dict, {"classes": "star"}, "--classes does not apply"),
        (dict, {"data": "coco128.yaml"}, "--data does not apply"),
        (dict, {"report": True, "save": True}, "--report needs the detections of plain"),
    ],
)
def test_two_runs_that_cannot_be_compared(runs, tmp_path, edit, options, cause):
    with pytest.raises(InputError, match=cause):
        compare(runs["plain"].save_dir, edited(runs["plain"], tmp_path / "other", edit), **options)


def test_other_settings_of_the_model_are_named_and_other_coco_truth_is_left_out(runs, tmp_path):
    other = edited(runs["plain"], tmp_path / "other", setting(iou_thres=0.45, coco_max_det=300))
    comparison = compare(runs["plain"].save_dir, other, data=DEMO_DATA, max_drop=[0, "bbox_ap=0.5"])
    (difference,) = comparison.differences
    assert codes(difference) == ["different-settings", "other-coco-truth", "unpaired"]
    assert "--iou-thres 0.45 against --iou-thres 0.6" in comparison.markdown()
    assert [verdict.passed for verdict in difference.verdicts] == [True, False]


@pytest.mark.parametrize(
    ("edit", "checked"),
    [
        (lambda text: "\ufeff" + text.replace(",", ";") + ";;;;\n", "each image and class"),
        (lambda text: text.replace(".jpg,", ".jpg,1", 1), "each class"),
        (lambda text: "", "each class"),
    ],
)
def test_images_csv_is_used_only_while_it_fits_its_run(runs, tmp_path, edit, checked):
    file = edited(runs["plain"], tmp_path / "old", as_released) / "images.csv"
    file.write_text(edit(file.read_text()), encoding="utf-8")
    assert f"agrees for {checked}," in compare(file.parent, runs["plain"].save_dir).differences[0].notes[0].message


def test_an_old_run_of_as_many_other_images_is_refused_and_so_is_a_damaged_one(runs, tmp_path):
    folder = edited(runs["json"], tmp_path / "old", as_released)
    (folder / "images.csv").write_text((folder / "images.csv").read_text().replace("val_03", "test_03"))
    with pytest.raises(InputError, match="only one has test_03, val_03"):
        compare(folder, runs["plain"].save_dir)
    (folder / "results.json").write_text("")
    with pytest.raises(InputError, match=r"results\.json.*not valid JSON"):
        compare(folder, runs["plain"].save_dir)


def test_an_unfinished_run_and_unranked_predictions_are_refused(runs, tmp_path):
    unfinished = edited(runs["txt"], tmp_path / "txt", dict)
    labels = shutil.copytree(DEMO_DATA.parent / "demo/labels/val", tmp_path / "no-confidences")
    (unfinished / "UNFINISHED").touch()
    for other, cause in ((unfinished, "did not finish"), (labels, "cannot be compared.*confidence")):
        with pytest.raises(InputError, match=cause):
            compare(runs["json"].save_dir, other)


def test_a_slice_changes_as_it_does_between_two_runs_and_can_be_gated(tmp_path, no_model_may_run):
    options = {"count": 22, "slice_by": r"val_(\d)", "project": tmp_path, "plots": False, "quiet": True}
    large, small = (yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, imgsz=size, **options) for size in (256, 128))
    pairs = zip(large.slices, small.slices, strict=True)
    expected = {was.name: now.metrics["map50"] - was.metrics["map50"] for was, now in pairs}
    gates = {"slice_by": options["slice_by"], "max_drop": ["map50@1=0.01", "@*=0.9"]}
    paired, recorded = compare(large, small, **gates), compare(large.save_dir, small.save_dir, **gates)
    for (difference,) in (paired.differences, recorded.differences):
        assert {each.name: each.metrics["map50"].value for each in difference.slices} == pytest.approx(expected)
        assert [verdict.passed for verdict in difference.verdicts] == [False, True, True, True]
    _, ten_images, two_images = (each.metrics["map50"] for each in paired.differences[0].slices)
    assert ten_images.low < ten_images.value < ten_images.high < 0 and math.isnan(two_images.low)
    assert f"{ten_images.value:+.6g}" in paired.differences[0].verdicts[0].reason
    for options, cause in (({"slice_by": "folder"}, "no slice is called 'night'"), ({}, "needs --slice-by")):
        with pytest.raises(InputError, match=cause):
            compare(DEMO_WEIGHTS, DEMO_WEIGHTS, data=DEMO_DATA, max_drop="@night=0", **options)


def test_the_command_writes_markdown_json_and_a_report_for_saved_runs(runs, tmp_path):
    given = [runs[name].save_dir for name in ("large", "json")]
    done = run_command("compare", *given, "--max-drop", 0.01, "--report", "--json", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    folder, data = tmp_path / "runs/compare/exp", json.loads(done.stdout)
    assert {file.name for file in folder.iterdir()} == {"compare.json", "compare.md", "report.html"}
    recorded = json.loads((given[1] / "results.json").read_text())
    assert data["models"]["json"].items() >= (recorded | {"source": "run", "latency_ms": None}).items()
    change = data["differences"]["json"]["metrics"]["map50_95"]
    row = f"| json | mAP50-95 | {change['change']:+.4f} | {change['low']:+.4f} to {change['high']:+.4f} | lower |"
    assert row in (markdown := (folder / "compare.md").read_text()) and "**1 of 1 gates failed.**" in markdown


@pytest.mark.parametrize("point", [{"at_conf": 0.25, "at_iou": 0.75}, {"thresholds": {"star": 0.9, "*": 0.25}}])
def test_results_that_were_counted_at_other_points_are_not_gated(point):
    first, second = (
        yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, **SMALL, **SILENT, **own) for own in (point, {"at_conf": 0.25})
    )
    with pytest.raises(InputError, match="to the call that made it"):
        compare(first, second, at_conf=0.25, max_drop="recall=0.01")


def test_files_of_predictions_are_told_which_run_they_follow(runs, capsys):
    files = [next(runs[name].save_dir.glob("*_predictions.json")) for name in ("json", "large")]
    compare(*files, quiet=False)
    printed = capsys.readouterr()
    assert "--count 12" in printed.out + printed.err


def test_recorded_slices_of_other_images_are_not_compared(tmp_path, no_model_may_run):
    options = {"slice_by": r"val_(\d)", "project": tmp_path, "plots": False, "quiet": True, **SMALL}
    run = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, **options)

    def swap(data):
        first, second = data["slices"]
        first["fingerprint"], second["fingerprint"] = second["fingerprint"], first["fingerprint"]

    swapped = edited(run, tmp_path / "other", swap)
    for other in (run.save_dir, DEMO_WEIGHTS):
        with pytest.raises(InputError, match="makes other slices"):
            compare(swapped, other, slice_by=options["slice_by"])


def test_a_model_gets_the_slices_that_a_run_has_recorded(tmp_path):
    options = {"slice_by": r"val_(\d)", **SMALL}
    run = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, project=tmp_path, plots=False, quiet=True, **options)
    (difference,) = compare(run.save_dir, DEMO_WEIGHTS, **options).differences
    assert [(each.name, each.metrics["map50"].value) for each in difference.slices] == [("0", 0), ("1", 0)]


def test_a_segmenters_polygons_are_not_taken_for_its_boxes(tmp_path, shared):
    model, data = shared / "weights/yolo11n-seg.pt", shared / "datasets/coco-seg.yaml"
    options = {"imgsz": 96, "count": 3, "project": tmp_path, "plots": False, "quiet": True}
    run = yolo_eval.evaluate(data, model, save_txt=True, save_conf=True, save_json=False, **options)
    with pytest.raises(InputError, match="only polygons, and not its boxes; validate it with --save-json"):
        compare(run.save_dir, model, slice_by="folder")
    [difference] = compare(model, run.save_dir / "labels").differences
    assert "boxes-from-shapes" in [finding.code for finding in difference.entry.findings]
