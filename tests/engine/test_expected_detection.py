"""The reference's own results on real weights and data, on both CPU engines."""

import json

import numpy as np
import pytest
from support import expected_case, needs_the_references_libraries, run_command

from yolo_eval.engine.validation import validate

CASES = ["coco", "corn-pest", *(f"coco-{variant}" for variant in ("batch1", "896", "single-cls", "conf25"))]
CASES += [pytest.param(case, marks=needs_the_references_libraries) for case in ("coco128", "coco-320", "coco-augment")]


def assert_matches(metrics, maps, expected):
    for name, tolerance in [("precision", 0.002), ("recall", 0.002), ("map50", 0.0005), ("map50_95", 0.0005)]:
        assert metrics[name] == pytest.approx(expected[name], abs=tolerance), name
    np.testing.assert_allclose(maps, expected["maps"], atol=0.002)


def assert_result_matches(result, expected):
    maps = np.full(len(result.names), result.metrics["map50_95"])
    maps[result.boxes.classes] = result.boxes.ap.mean(axis=1)
    assert_matches(result.metrics, maps, expected)
    if "coco_bbox" in expected:
        np.testing.assert_allclose(list(result.coco["bbox"].figures.values()), expected["coco_bbox"], atol=0.0005)


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_case(shared, case, engine):
    settings, expected = expected_case(case)
    result = validate(settings.replace(engine=engine, device="cpu", plots=False))
    assert result.runtime["engine"] == engine
    assert_result_matches(result, expected)


def test_the_original_coco_engine(shared):
    settings, expected = expected_case("coco")
    assert_result_matches(validate(settings.replace(coco_engine="pycocotools", device="cpu")), expected)


def test_a_users_yaml_from_colab(shared):
    settings, expected = expected_case("corn-pest")
    result = validate(settings.replace(data=shared / "datasets/corn-pest/data.yaml", device="cpu"))
    assert_result_matches(result, expected)
    assert list(result.relocated) == ["/content/datasets/Corn-Pest-v4-4/valid/images"]


def test_speed_task(shared, tmp_path):
    _, expected = expected_case("coco-speed")
    done = run_command(*expected["flags"].split(), "--device", "cpu", "--project", tmp_path, "--json", cwd=shared)
    result = json.loads(done.stdout)
    maps = [result["metrics"]["map50_95"]] * 80
    for row in result["classes"]:
        maps[row["class"]] = row["ap50_95"] if row["labels"] else maps[row["class"]]
    assert_matches(result["metrics"], maps, expected)
    assert "Engine: torch, fp32, cpu, 1 stream" in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.suffix == ".png" or "predictions" in path.name]


def test_saved_json_holds_the_references_detections(shared, tmp_path):
    _, expected = expected_case("coco")
    done = run_command(*expected["flags"].split(), "--device", "cpu", "--project", tmp_path, "--no-plots", cwd=shared)
    assert done.stdout.count("Average Precision") == done.stdout.count("Average Recall") == 6

    def confident(path):
        rows = [
            [row["image_id"], row["category_id"], row["score"], *row["bbox"]] for row in json.loads(path.read_text())
        ]
        return np.array(
            sorted((row for row in rows if row[2] > 0.05), key=lambda row: (*row[:2], round(row[2], 2), *row[3:]))
        )

    theirs = confident(shared / "expected/coco-yolov5n-predictions.json")
    np.testing.assert_allclose(confident(tmp_path / "exp/yolov5n_predictions.json"), theirs, atol=0.01, rtol=0)
