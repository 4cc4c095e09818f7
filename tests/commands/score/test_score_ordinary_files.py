"""Files as people really save them, which must not get a believable wrong score."""

import json

import pytest
from saved_support import make_truth, save, score
from support import DEMO_DATA, DEMO_WEIGHTS

import yolo_eval
from yolo_eval.core.errors import InputError

DATA = ["--data", DEMO_DATA]


def saved_run(folder, **options):
    files = {"save_json": True, "save_txt": True, "save_conf": True}
    return yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, imgsz=256, plots=False, project=folder, **files | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return saved_run(tmp_path_factory.mktemp("runs"))


@pytest.fixture
def entries(run):
    return json.loads((run.save_dir / "demo_predictions.json").read_text())


def outcome(result):
    return result["metrics"]["map50_95"], [finding["code"] for finding in result["findings"]]


def test_rows_that_pad_a_list_do_not_hide_its_cut(entries, tmp_path):
    cut = [entry for entry in entries if entry["score"] > 0.25]
    padding = [entry | {"score": 0, "bbox": [0, 0, 0, 0]} for entry in entries if entry["score"] <= 0.25]
    plain, padded = (outcome(score(tmp_path, save(tmp_path / "p.json", rows), *DATA)) for rows in (cut, cut + padding))
    assert padded == (pytest.approx(plain[0], abs=1e-4), ["cut-curves"])  # more rows make equal scores fall otherwise


def test_the_cut_is_read_from_the_column_that_holds_the_confidence(run, tmp_path):
    for file in (run.save_dir / "labels").iterdir():
        rows = [row for row in map(str.split, file.read_text().splitlines()) if float(row[5]) > 0.25]
        save(tmp_path / "usual" / file.name, "\n".join(map(" ".join, rows)))
        save(tmp_path / "other" / file.name, "\n".join(" ".join([row[0], row[5], *row[1:5]]) for row in rows))
    other = score(tmp_path, tmp_path / "other", *DATA, "--columns", "class,conf,cx,cy,w,h")
    assert other["findings"] == score(tmp_path, tmp_path / "usual", *DATA)["findings"] != []


@pytest.mark.parametrize("rule", ["resized", "letterboxed", "stretched"])
def test_boxes_that_were_left_on_the_networks_input_are_refused(run, entries, tmp_path, rule):
    sizes = {record.sample.key: (record.sample.width, record.sample.height) for record in run.records}
    for entry in entries:
        size = sizes[entry["image_id"]]
        gains = [256 / (side if rule == "stretched" else max(size)) for side in size]
        pads = [(256 - side * gain) / 2 if rule == "letterboxed" else 0 for side, gain in zip(size, gains, strict=True)]
        entry["bbox"] = [
            value * gain + pad for value, gain, pad in zip(entry["bbox"], gains * 2, [*pads, 0, 0], strict=True)
        ]
    file = save(tmp_path / "p.json", entries)
    with pytest.raises(InputError, match=f"{rule} to 256 pixels"):
        score(tmp_path, file, *DATA)
    assert score(tmp_path, file, *DATA, "--box-units", "pixels")["metrics"]["map50_95"] < 0.6


@pytest.mark.parametrize("subset", [{"classes": ["star", "cross"]}, {"count": 44}, {"single_cls": True}])
def test_a_runs_folder_is_scored_on_that_runs_subset(tmp_path, subset):
    live = saved_run(tmp_path, **subset)
    assert outcome(score(tmp_path, live.save_dir, *DATA)) == (
        pytest.approx(live.metrics["map50_95"], abs=1e-3),
        ["subset-of-run"],
    )


def test_another_tools_file_in_a_runs_folder_is_scored_whole(entries, tmp_path):
    file = save(saved_run(tmp_path, count=4).save_dir / "other.json", entries)
    assert score(tmp_path, file, *DATA)["images"]["scored"] == 48


@pytest.mark.parametrize("hiding", ["a placeholder", "an image's best box", "a class that is not cut"])
def test_some_weak_rows_do_not_hide_a_cut(run, entries, tmp_path, hiding):
    kept = [entry for entry in entries if entry["score"] > 0.6]
    weak = next(entry for entry in entries if entry["image_id"] not in {each["image_id"] for each in kept})
    kept += {
        "a placeholder": [weak | {"bbox": [0, 0, 1, 1], "score": 0}],
        "an image's best box": [weak | {"score": 0.01}],
        "a class that is not cut": [each for each in entries if each["category_id"] == 0 and each["score"] <= 0.6],
    }[hiding]
    figure, findings = outcome(score(tmp_path, save(tmp_path / "p.json", kept), *DATA))
    assert findings == ["cut-curves"]
    assert figure < run.metrics["map50_95"]


def test_a_point_below_the_threshold_cannot_be_counted(tmp_path):
    with pytest.raises(InputError, match="lower --conf-thres"):
        saved_run(tmp_path, conf_thres=0.5, at_conf=0.1, fail_under="precision=0.9")


@pytest.mark.parametrize("area", [0, 0.08])
def test_areas_that_are_not_in_pixels_are_a_finding(tmp_path, area):
    truth, predictions = make_truth(tmp_path, area=area)
    assert "doubtful-areas" in outcome(score(tmp_path, save(tmp_path / "p.json", predictions), *truth))[1]


def test_files_without_confidences_have_no_operating_point_to_choose(tmp_path):
    folder = saved_run(tmp_path, conf_thres=0.25, save_conf=False).save_dir
    result = score(tmp_path, folder, *DATA)
    assert outcome(result)[1] == ["no-confidences", "cut-curves"]
    assert "nan" not in str(result["findings"])
    with pytest.raises(InputError, match="no confidences for --at-conf"):
        score(tmp_path, folder, *DATA, "--at-conf", 0.9, "--fail-under", "recall=0.5")
