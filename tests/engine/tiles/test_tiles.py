"""`--tile`: large images are run in tiles and whole, and scored as one image each."""

import json
import weakref

import cv2
import numpy as np
import pytest
import yaml
from support import DEMO_DATA, DEMO_WEIGHTS, run_command

import yolo_eval
from yolo_eval.backends.function.backend import FunctionBackend
from yolo_eval.commands.export.run import export
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine import processes
from yolo_eval.engine.tiles import source
from yolo_eval.engine.tiles.grid import spans

QUIET = {"quiet": True, "save": False}
TILED = {"imgsz": 256, "tile": 256}


def write_dataset(folder, images, names):
    """`images` maps a name to pixels, and to rows of a class and corners in pixels."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(exist_ok=True)
    for name, (pixels, rows) in images.items():
        cv2.imwrite(str(folder / "images" / f"{name}.png"), pixels)
        size, lines = np.array(pixels.shape[1::-1]), []
        for index, *corners in rows:
            low, high = np.reshape(corners, (2, 2)) / size
            lines.append(" ".join(map(str, [int(index), *(low + high) / 2, *(high - low)])))
        (folder / "labels" / f"{name}.txt").write_text("\n".join(lines))
    (folder / "data.yaml").write_text(json.dumps({"path": str(folder), "val": "images", "names": list(names)}))
    return folder / "data.yaml"


@pytest.fixture(scope="module")
def parts():
    return yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, imgsz=256, count=32, **QUIET)


@pytest.fixture(scope="module")
def mosaics(parts, tmp_path_factory):
    """Two 4x4 mosaics of the demo's images."""
    images = {}
    for number in range(2):
        pixels, rows = np.full((1024, 1024, 3), 114, np.uint8), []
        for place, record in enumerate(parts.records[16 * number : 16 * number + 16]):
            part, top, left = read_image(record.sample.path), place // 4 * 256, place % 4 * 256
            scale = 256 / max(part.shape)
            part = cv2.resize(part, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            pixels[top : top + part.shape[0], left : left + part.shape[1]] = part
            rows += np.column_stack([record.labels.classes, record.labels.boxes * scale + [left, top] * 2]).tolist()
        images[f"mosaic{number}"] = pixels, rows
    return write_dataset(tmp_path_factory.mktemp("mosaics"), images, parts.names)


@pytest.fixture(scope="module")
def tiled(mosaics, tmp_path_factory):
    saving = {"project": tmp_path_factory.mktemp("runs"), "save_json": True, "save_txt": True, "report": True}
    return yolo_eval.evaluate(mosaics, DEMO_WEIGHTS, quiet=True, **TILED, **saving)


def test_a_mosaic_scores_nearly_as_its_parts_do(parts, mosaics, tiled):
    shrunk = yolo_eval.evaluate(mosaics, DEMO_WEIGHTS, imgsz=256, **QUIET)
    assert shrunk.metrics["map50_95"] < parts.metrics["map50_95"] / 2
    assert tiled.metrics["map50_95"] > 0.9 * parts.metrics["map50_95"]
    assert [(each.sample.height, each.sample.width) for each in tiled.records] == [(1024, 1024)] * 2
    assert tiled.settings.max_det == 300 * 16


def test_the_saved_files_give_the_same_score(mosaics, tiled):
    assert {"val_batch0_pred.jpg", "report.html"} <= {path.name for path in tiled.save_dir.iterdir()}
    assert "Tiles: any image larger than 256 pixels" in (tiled.save_dir / "report.html").read_text(encoding="utf-8")
    again = yolo_eval.score(tiled.save_dir / "demo_predictions.json", mosaics, **QUIET)
    assert again.metrics == pytest.approx(tiled.metrics, abs=1e-4)
    assert again.coco["bbox"].figures["ap"] == pytest.approx(tiled.coco["bbox"].figures["ap"], abs=1e-6)


@pytest.mark.parametrize("cut", [{"conf_thres": 0.4}, {"max_det": 7}])
def test_a_threshold_or_a_cap_only_cuts_the_merged_list(cut, mosaics, tiled):
    (record,) = yolo_eval.evaluate(mosaics, DEMO_WEIGHTS, count=1, **TILED, **cut, **QUIET).records
    (whole,) = [each.detections for each in tiled.records if each.sample.key == record.sample.key]
    kept = whole[whole.scores > cut.get("conf_thres", 0)][: cut.get("max_det")]
    assert 0 < len(kept) < len(whole)
    np.testing.assert_allclose(record.detections.boxes, kept.boxes, atol=1e-3)


def test_images_that_fit_in_a_tile_score_as_without_tiles(parts):
    result = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, imgsz=256, count=32, tile=1024, **QUIET)
    assert result.metrics == parts.metrics


def test_an_export_of_a_fixed_size_and_batch_takes_tiles(mosaics, tiled, tmp_path):
    fixed = export(Settings(weights=DEMO_WEIGHTS, batch_size=4), tmp_path / "demo.onnx", size=(256, 256))
    result = yolo_eval.evaluate(mosaics, fixed, tile=256, **QUIET)
    assert result.metrics["map50_95"] == pytest.approx(tiled.metrics["map50_95"], abs=0.005)


def find_rectangles(images):
    """A perfect detector of bright rectangles, which is blind to those under a hundredth of its image's side."""
    answers = []
    for image in images:
        stats = cv2.connectedComponentsWithStats(np.ascontiguousarray(image[..., 0]))[2][1:, :4]
        stats = stats[stats[:, 2:].min(axis=1) > max(image.shape) / 100]
        answers.append((np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]]), [0.9] * len(stats), [0] * len(stats)))
    return answers


def drawn(height, width, boxes):
    pixels = np.zeros((height, width, 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    return pixels, [(0, *box) for box in boxes]


@pytest.mark.parametrize("protocol", ["yolov5", "ultralytics"])
def test_each_object_is_found_once_and_exactly_wherever_the_edges_cut_it(protocol, tmp_path):
    # Tiles of 200 start at 0, 160, 320, 480, 640 and 800.
    tiny, in_four_tiles, larger_than_a_tile = (20, 20, 26, 26), (170, 170, 178, 178), (300, 300, 850, 560)
    cut_in_every_tile, in_the_corner = (600, 40, 720, 48), (992, 672, 1000, 680)
    boxes = [tiny, in_four_tiles, larger_than_a_tile, cut_in_every_tile, in_the_corner]
    images = {"large": drawn(680, 1000, boxes), "small": drawn(90, 200, [(10, 10, 50, 40)])}
    images |= {"strip": drawn(37, 3001, [(2990, 5, 2996, 11)]), "empty": drawn(300, 300, [])}
    data = write_dataset(tmp_path, images, ["box"])
    result = yolo_eval.evaluate(data, predict=find_rectangles, tile=200, protocol=protocol, **QUIET)
    assert len(result.records) == 4
    for record in result.records:
        wanted = np.reshape(sorted(row[1:] for row in images[record.sample.key][1]), (-1, 4))
        for objects in (record.detections, record.labels):
            np.testing.assert_allclose(np.reshape(sorted(objects.boxes.tolist()), (-1, 4)), wanted, atol=0.01)
    assert result.metrics["map50_95"] > 0.99


def test_a_tile_with_more_objects_than_the_usual_cap_keeps_them_all(tmp_path):
    boxes = [(x, y, x + 4, y + 4) for x in range(8, 152, 6) for y in range(8, 152, 6)]
    data = write_dataset(tmp_path, {"dense": drawn(600, 600, boxes)}, ["box"])
    (record,) = yolo_eval.evaluate(data, predict=find_rectangles, tile=200, **QUIET).records
    assert len(record.detections) == len(boxes) == 576


def test_the_model_is_told_the_shapes_of_the_tiles_beforehand(tmp_path, monkeypatch):
    sizes = {"small": (60, 90), "wide": (300, 400), "strip": (50, 300)}
    data = write_dataset(tmp_path, {name: drawn(*size, [(9, 9, 40, 40)]) for name, size in sizes.items()}, ["box"])
    expected, given = [], []

    def predict(images):
        given.append((len(images), *images[0].shape[:2]))
        return find_rectangles(images)

    monkeypatch.setattr(FunctionBackend, "expect", lambda _, shapes: expected.extend(shapes))
    yolo_eval.evaluate(data, predict=predict, tile=100, batch_size=8, **QUIET)
    assert given == expected
    assert sum(count for count, *_ in given) == 1 + (20 + 1) + (4 + 1)


def test_few_images_are_in_memory_at_once_and_a_damaged_one_is_skipped(tmp_path, monkeypatch):
    data = write_dataset(tmp_path, {str(at): drawn(300, 400, [(9, 9, 40, 40)]) for at in range(30)}, ["box"])
    damaged = tmp_path / "images" / "7.png"
    content = damaged.read_bytes()
    damaged.write_bytes(content[:60] + bytes(len(content) - 80) + content[-20:])
    decoded, counts = [], []

    def counting_read(path, **options):
        decoded.append(weakref.ref(pixels := read_image(path, **options)))
        counts.append(sum(each() is not None for each in decoded))
        return pixels

    monkeypatch.setattr(processes, "read_image", counting_read)
    monkeypatch.setattr(source, "DECODED_AHEAD_BYTES", 1)
    result = yolo_eval.evaluate(data, predict=find_rectangles, tile=100, **QUIET)
    assert (len(result.records), [each.image for each in result.skipped]) == (29, [str(damaged)])
    assert len(counts) == 29
    assert max(counts) <= 5


@pytest.mark.parametrize("tile", [32, 100, 640])
def test_tiles_cover_an_axis_and_overlap_by_a_fifth(tile):
    for length in range(1, 4 * tile, 7):
        starts, ends = spans(length, tile).T
        assert (starts[0], ends[-1]) == (0, length)
        assert (ends - starts == min(tile, length)).all()
        assert (ends[:-1] - starts[1:] >= tile / 5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tile": 8}, "between 32"), ({"tile": -640}, "between 32"), ({"tile": 64, "save_hybrid": True}, "--save-hybrid")],
)
def test_what_tiles_cannot_do_is_refused(options, message):
    with pytest.raises(yolo_eval.InputError, match=message):
        yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, **options)


def test_masks_cannot_be_scored_on_the_prototypes(shared):
    data, weights = shared / "datasets" / "coco-seg.yaml", shared / "weights" / "yolov5n-seg-small.pt"
    with pytest.raises(yolo_eval.InputError, match="--mask-resolution proto does not apply with --tile"):
        yolo_eval.evaluate(data, weights, count=1, tile=320, mask_resolution="proto", **QUIET)


def padded(source_yaml, root, folder, count):
    """The first images of a set of polygons or keypoints, each in the middle of an image twice as wide and high."""
    config = yaml.safe_load(source_yaml.read_text())
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    step = 3 if "kpt_shape" in config else 2
    for labels in sorted(root.glob("labels/*/*.txt"))[:count]:
        pixels = read_image(next(root.glob(f"images/*/{labels.stem}.*")))
        scale = 320 / max(pixels.shape)
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        size, lines = np.array(pixels.shape[1::-1]), []
        large = np.full((640, 640, 3), 114, np.uint8)
        large[290 : 290 + size[1], 130 : 130 + size[0]] = pixels
        for index, *numbers in map(str.split, labels.read_text().splitlines()):
            box, points = np.split(np.array(numbers, float), [4 if step == 3 else 0])
            points, box = points.reshape(-1, step), box.reshape(-1, 2) * size / 640
            points[:, :2] = (points[:, :2] * size + (130, 290)) / 640
            box[:1] += np.array([130, 290]) / 640
            lines.append(" ".join(map(str, [index, *box.ravel(), *points.ravel()])))
        cv2.imwrite(str(folder / "images" / f"{labels.stem}.png"), large)
        (folder / "labels" / labels.name).write_text("\n".join(lines))
    return config | {"path": str(folder), "train": "images", "val": "images"}


@pytest.mark.parametrize(
    ("weights", "dataset", "figure"),
    [
        ("yolo11n-seg", "coco-seg", "mask_map50"),
        ("yolo11n-pose", "coco-pose", "pose_map50"),
        ("yolo11n-obb", "dota", "map50"),
    ],
)
def test_masks_keypoints_and_angles_reach_their_place_in_the_image(weights, dataset, figure, shared, tmp_path):
    data = padded(shared / "datasets" / f"{dataset}.yaml", shared / "datasets" / dataset, tmp_path / "data", 3)
    model, saving = shared / "weights" / f"{weights}.pt", {"quiet": True, "plots": False, "project": tmp_path}
    whole = yolo_eval.evaluate(data, model, imgsz=640, **QUIET)
    tiled = yolo_eval.evaluate(data, model, imgsz=320, tile=320, save_json=True, **saving)
    assert tiled.metrics[figure] > 0.8 * whole.metrics[figure] > 0.1
    again = yolo_eval.score(tiled.save_dir / f"{weights}_predictions.json", data, **QUIET)
    assert again.metrics[figure] == pytest.approx(tiled.metrics[figure], abs=0.02)


@pytest.mark.heavy
def test_two_ranks_give_the_result_of_one(mosaics, tiled, tmp_path):
    flags = ["--data", mosaics, "--weights", DEMO_WEIGHTS, "--imgsz", 256, "--tile", 256, "--batch-size", 1]
    done = run_command(*flags, "--device", "cpu,cpu", "--json", "--no-plots", cwd=tmp_path)
    assert {name: json.loads(done.stdout)["metrics"][name] for name in tiled.metrics} == pytest.approx(tiled.metrics)
