"""Datasets that can be read in two ways get the demo's right score, or a refusal that names what settles it."""

import json
import shutil

import cv2
import numpy as np
import pytest
from dataset_builders import CLEAN, LABELS, coco_document, load, make_dataset, make_split, put, put_json, rows_of
from support import DEMO_DATA, demo_settings

from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.coco.truth import coco_truth
from yolo_eval.datasets.load import load_annotations, load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.engine.validation import validate

NAMES = ["circle", "square", "triangle", "star", "cross"]
DEMO = DEMO_DATA.with_suffix("")
IMAGES = sorted((DEMO / "images/val").iterdir())[:6]
ROWS = {image.stem: np.loadtxt(DEMO / f"labels/val/{image.stem}.txt", ndmin=2).tolist() for image in IMAGES}
TRAINING = {"z": "1 0.5 0.5 0.5 0.5"}


def scored(data, **options):
    with collecting_findings() as findings:
        result = validate(demo_settings(data=data, plots=False, **options))
    codes = {finding.code for finding in [*findings, *getattr(result, "findings", ())]}
    return [result.metrics["map50"], result.metrics["map50_95"]], codes


def loaded(data, **options):
    with collecting_findings() as findings:
        return load(data, **options), {finding.code for finding in findings}


@pytest.fixture(scope="module")
def right():
    score, codes = scored(DEMO_DATA, count=len(IMAGES))
    assert score[0] > 0.9 and not codes
    return pytest.approx(score, abs=1e-6)


def demo_copy(folder, row=lambda *values: values, images="images", labels="labels", yaml=None, names=NAMES):
    for image in IMAGES:
        put(folder / images / image.name, image.read_bytes())
        lines = (" ".join(f"{value:.9g}" for value in row(*values)) for values in ROWS[image.stem])
        put(folder / labels / f"{image.stem}.txt", "\n".join(lines))
    if yaml is not None:
        put(folder / "data.yaml", f"val: {images}\nnames: {names}\n{yaml}")
    return folder


def demo_document():
    images, annotations = [], []
    for number, image in enumerate(IMAGES):
        height, width = cv2.imread(str(image)).shape[:2]
        images.append({"id": number, "file_name": image.name, "height": height, "width": width})
        for label, x, y, w, h in ROWS[image.stem]:
            box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            annotations.append({"image_id": number, "category_id": int(label), "bbox": box})
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES)]
    return {"images": images, "annotations": annotations, "categories": categories}


def test_a_shared_name_at_another_index_needs_match_classes(tmp_path):
    names, new = ["circle", "crosses", "square", "star", "triangle"], [0, 2, 4, 3, 1]
    demo_copy(tmp_path, lambda label, *box: (new[int(label)], *box), yaml="", names=names)
    with pytest.raises(InputError, match=r"square is 1 and 2.*--match-classes name"):
        scored(tmp_path)
    shared = ["circle", "square", "star", "triangle"]
    expected, _ = scored(DEMO_DATA, count=len(IMAGES), classes=shared)
    assert scored(tmp_path, match_classes="name", classes=shared)[0] == pytest.approx(expected)


def test_so_does_a_coco_category(tmp_path):
    document = demo_document()
    for category, name in zip(document["categories"], ["circle", "crosses", "square", "star", "triangle"], strict=True):
        category["name"] = name
    with pytest.raises(InputError, match="another order"):
        scored(demo_copy(tmp_path), annotations=put_json(tmp_path / "t.json", document))


def test_darknets_class_list_in_another_order(tmp_path, right):
    demo_copy(tmp_path, lambda label, *box: (4 - label, *box), "", "")
    put(tmp_path / "_darknet.labels", "\n".join(NAMES[::-1]))
    with pytest.raises(InputError, match="another order"):
        scored(tmp_path)
    assert scored(tmp_path, match_classes="name") == (right, set())


@pytest.mark.parametrize("data", ["", "valid", "valid/images"])
@pytest.mark.parametrize(
    "place",
    ["valid/images/_darknet.labels", "valid/_classes.txt", "pets.names", "labels.txt", "valid/labels/classes.txt"],
)
def test_a_class_list_is_found_from_any_folder_of_the_split(tmp_path, place, data):
    make_split(tmp_path, LABELS | {"c": ""})
    put(tmp_path / place, "cat\ndog\n")
    dataset, codes = loaded(tmp_path / data, model_names=["dog", "cat"])
    assert (dataset.names, rows_of(dataset), codes) == (["cat", "dog"], CLEAN, set())


def test_a_splits_folder_takes_the_names_of_the_yaml_above_it(tmp_path):
    make_dataset(tmp_path)
    assert load(tmp_path / "valid", model_names=["dog", "cat"]).names == ["cat", "dog"]


def test_a_yaml_without_names_takes_the_class_lists_before_the_models(tmp_path):
    data = make_dataset(tmp_path, LABELS | {"c": ""}, "val: valid/images\nnc: 2")
    assert loaded(data, model_names=["dog", "cat"])[1] == {"names-from-model"}
    put(tmp_path / "obj.names", "cat\ndog")
    assert load(data, model_names=["dog", "cat"]).names == ["cat", "dog"]


def test_class_lists_that_disagree_are_refused(tmp_path):
    make_split(tmp_path)
    put(tmp_path / "classes.txt", "cat\ndog")
    put(tmp_path / "valid/labels/classes.txt", "cat")
    assert load(tmp_path).names == ["cat", "dog"]
    put(tmp_path / "valid/labels/classes.txt", "dog\ncat")
    with pytest.raises(InputError, match="list different classes"):
        load(tmp_path)


def test_labels_beside_the_images_inside_images(tmp_path, right):
    demo_copy(tmp_path, labels="images")
    put(tmp_path / "images/classes.txt", "\n".join(NAMES))
    put(tmp_path / "labels/classes.txt", "\n".join(NAMES))
    assert scored(tmp_path) == (right, set())


def test_a_label_file_left_beside_its_image_is_no_background(tmp_path):
    data = make_dataset(tmp_path)
    put(tmp_path / "valid/images/c.txt", LABELS["b"])
    dataset = load(data)
    assert list(rows_of(dataset)) == ["a", "b"]
    assert "c.txt: lies beside its image" in dataset.skipped[0].cause


def with_keypoints(points, values):
    offsets = np.random.default_rng(points).uniform(-0.5, 0.5, (points, 2))

    def row(label, x, y, w, h):
        keypoints = [(x + right * w, y + down * h, 2 - at % 2)[:values] for at, (right, down) in enumerate(offsets)]
        return label, x, y, w, h, *np.ravel(keypoints)

    return row


def boxes_of(dataset):
    return np.concatenate([np.column_stack([sample.labels.classes, sample.labels.boxes]) for sample in dataset.samples])


def assert_demo_boxes(dataset):
    np.testing.assert_allclose(boxes_of(dataset), np.concatenate(list(ROWS.values())), atol=1e-6)


def test_pose_labels_score_as_their_boxes(tmp_path, right):
    assert scored(demo_copy(tmp_path, with_keypoints(1, 2), yaml="kpt_shape: [1, 2]")) == (right, set())


@pytest.mark.parametrize("points", [1, 2, 3, 4, 17])
def test_keypoints_without_kpt_shape(tmp_path, points):
    dataset, codes = loaded(demo_copy(tmp_path, with_keypoints(points, 3), yaml=""))
    assert_demo_boxes(dataset)
    assert codes == {"pose-labels"}
    with pytest.raises(InputError, match=rf"`kpt_shape: \[{points}, 2\]`"):
        load(demo_copy(tmp_path, with_keypoints(points, 2), yaml=""))
    for values in (2, 3):
        assert_demo_boxes(
            load(demo_copy(tmp_path, with_keypoints(points, values), yaml=f"kpt_shape: [{points}, {values}]"))
        )


@pytest.mark.parametrize(
    ("extra", "yaml", "message"),
    [
        ((0.9,), "", "Remove any confidence"),
        ((7,), "", "Remove any confidence"),
        ((0.9, 1), "", "a track id"),
        ((0.5, 0.5, 0.9, 0.4, 0.4, 0.8), "", r"kpt_shape: \[2, 3\]"),
        ((0.5, 0.5), "kpt_shape: [2, 2]", "7 fields.* make 9"),
        ((), "kpt_shape: 17", "`kpt_shape` must be"),
    ],
)
def test_other_values_after_the_box_are_not_taken_for_a_polygon(tmp_path, extra, yaml, message):
    with pytest.raises(InputError, match=message):
        load(demo_copy(tmp_path, lambda *values: (*values, *extra), yaml=yaml))


@pytest.mark.parametrize("corners", [4, 8])
def test_oriented_boxes_and_polygons_of_one_length_stay_polygons(tmp_path, corners):
    def row(label, x, y, w, h):
        angles = np.arange(corners) * 2 * np.pi / corners
        return label, *np.column_stack([x + np.cos(angles) * w / 2, y + np.sin(angles) * h / 2]).ravel()

    assert_demo_boxes(load(demo_copy(tmp_path, row, yaml="")))
    centred = load(demo_copy(tmp_path, lambda label, x, y, w, h: row(label, 0.5, 0.5, w, h), yaml=""))
    np.testing.assert_allclose(boxes_of(centred)[:, 1:3], 0.5, atol=1e-6)


def test_a_keypoint_without_a_label_is_no_corner_of_a_polygon(tmp_path):
    with pytest.raises(InputError, match="kpt_shape"):
        load(make_dataset(tmp_path, {"a": "0 0.5 0.5 0.25 0.75 0 0 0.5 0.25"}))


def test_an_empty_kpt_shape_says_polygons(tmp_path):
    data = make_dataset(tmp_path, {"a": "0 0.375 0.375 0.625 0.375 0.5 0.625"})
    with pytest.raises(InputError, match=r"`kpt_shape: \[\]` for polygons"):
        load(data)
    put(data, data.read_text() + "kpt_shape: []")
    assert rows_of(load(data)) == {"a": [[0, 0.5, 0.5, 0.25, 0.25]]}


@pytest.mark.parametrize("box", [[0, 0, 0, 0], [9, 9, 0, 20], [5000, 9, 20, 20]])
def test_empty_boxes_of_a_json_are_no_labels(tmp_path, right, box):
    document = demo_document()
    document["annotations"] += [{"image_id": number, "category_id": 0, "bbox": box} for number in range(len(IMAGES))]
    assert scored(demo_copy(tmp_path), annotations=put_json(tmp_path / "t.json", document)) == (right, {"empty-labels"})


def test_empty_boxes_of_a_label_file_are_no_labels(tmp_path):
    dataset, codes = loaded(make_dataset(tmp_path, LABELS | {"c": "0 0 0 0 0\n1 0.5 0.5 0.25 0"}))
    assert (rows_of(dataset), codes) == (CLEAN, {"empty-labels"})


def test_a_box_of_zeros_gives_way_to_the_objects_mask(tmp_path):
    document = coco_document()
    document["annotations"][0].update(bbox=[0, 0, 0, 0], segmentation=[[24, 8, 40, 8, 40, 24]])
    assert (
        rows_of(load_annotations(Settings(annotations=put_json(tmp_path / "t.json", document)).part(DataOptions)))
        == CLEAN
    )


@pytest.mark.parametrize(
    ("marks", "options", "expected"),
    [
        ({"ignore": 1}, {}, ["ignore-flag"]),
        ({"ignore": True}, {}, ["ignore-flag"]),
        ({"ignore": 0}, {}, []),
        ({"ignore": 1, "iscrowd": 1}, {}, []),
        ({"ignore": 1}, {"classes": "dog"}, []),
    ],
)
def test_an_ignore_flag_that_has_no_effect_is_a_finding(tmp_path, marks, options, expected):
    document = coco_document()
    document["annotations"][0].update(marks)
    settings = Settings(annotations=put_json(tmp_path / "t.json", document), **options)
    with collecting_findings() as findings:
        truth = coco_truth(load_annotations(settings.part(DataOptions)))
    assert [finding.code for finding in findings] == expected
    assert truth.instances["a"].crowd.sum() == marks.get("iscrowd", 0)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", ["{}/SPLIT", "SPLIT/{}"])
@pytest.mark.parametrize("name", ["eval", "Evaluation", "dev", "holdout"])
def test_other_names_of_the_validation_split(tmp_path, name, layout, packed):
    make_split(tmp_path / "set", TRAINING, layout.replace("SPLIT", "train"))
    make_split(tmp_path / "set", LABELS, layout.replace("SPLIT", name))
    data = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set") if packed else tmp_path / "set"
    assert rows_of(load(data, model_names=["cat", "dog"])) == CLEAN


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("{}/train", "{}/night", "--task train"),
        ("{}/train", "{}", "--task train"),
        ("train/{}", "pruefung/{}", "--task train"),
        ("{}/train", "{}/test", "no `val` split"),
        ("{}/train_day", "{}/val_day", "several splits"),
        ("v1/{}/train", "v1/{}/night", "several splits"),
    ],
)
def test_training_images_are_not_scored_unasked(tmp_path, first, second, message):
    make_split(tmp_path, TRAINING, first)
    make_split(tmp_path, LABELS, second)
    with pytest.raises(InputError, match=message):
        load(tmp_path, model_names=["cat", "dog"])


def test_a_lone_training_split_is_scored_only_if_it_is_everything(tmp_path):
    make_split(tmp_path / "folder", layout="{}/train2017")
    assert rows_of(load(tmp_path / "folder", model_names=["cat", "dog"])) == CLEAN
    make_split(tmp_path / "list", layout="{}")
    put(tmp_path / "list/train.txt", "./images/a.jpg\n./images/b.jpg")
    with pytest.raises(InputError, match=r"outside its `train` split, such as .*c\.jpg"):
        load(tmp_path / "list", model_names=["cat", "dog"])


def listed_as(line, stems):
    return "".join(line.format(stem) + "\n" for stem in stems)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("layout", "training", "validation", "line"),
    [
        ("data/obj", "data/train.txt", "data/valid.txt", "data/obj/{}.jpg"),
        ("data/obj", "data/most.txt", "data/5k.txt", "C:\\darknet\\data\\obj\\{}.JPG"),
        ("{}", "splits/main/train.txt", "splits/main/val.txt", "{}"),
        ("{}", "2007_train.txt", "2007_val.txt", "/home/me/images/{}.jpg"),
        ("{}", "train.csv", "holdout.csv", "7,{}.jpg,cat"),
        ("{}", "annotations/instances_train.json", "annotations/instances_val.json", '"file_name": "{}.jpg",'),
        ("train/{}", "splits/train.lst", "splits/val.lst", "{}.jpg 1"),
    ],
)
def test_a_split_that_only_lists_state_is_not_passed_over(tmp_path, layout, training, validation, line, packed):
    folder = tmp_path / "set"
    make_split(folder, LABELS | TRAINING, layout)
    put(folder / "cfg/pets.data", "classes = 2\ntrain = data/most.txt\r\nvalid=data/5k.txt\n")
    put(folder / training, listed_as(line, TRAINING))
    put(folder / validation, listed_as(line, LABELS))
    data = shutil.make_archive(folder, "zip", folder) if packed else folder
    with pytest.raises(InputError, match=rf"divided into splits by .*{validation}.* Give --data a txt file"):
        load(data, model_names=["cat", "dog"])


@pytest.mark.parametrize(("images", "labels"), [("data/obj", "data/obj"), ("images", "labels")])
def test_the_list_that_the_refusal_asks_for_gets_the_right_score(tmp_path, right, images, labels):
    demo_copy(tmp_path, images=images, labels=labels)
    put(tmp_path / images / "z.jpg", IMAGES[0].read_bytes())
    put(tmp_path / "data/train.txt", f"{images}/z.jpg")
    valid = put(tmp_path / "data/valid.txt", listed_as(f"{images}/{{}}.jpg", ROWS))
    with pytest.raises(InputError, match="divided into splits"):
        scored(tmp_path)
    assert scored(valid if images == labels else shutil.copy(valid, tmp_path))[0] == right


def test_lists_may_divide_videos_whose_frames_have_the_same_names(tmp_path):
    for video, split in (("day", "train"), ("night", "val")):
        make_split(tmp_path, layout=f"{{}}/{video}")
        put(tmp_path / f"lists/{split}.txt", listed_as(f"images/{video}/{{}}.jpg", LABELS))
    with pytest.raises(InputError, match="divided into splits"):
        load(tmp_path, model_names=["cat", "dog"])


def test_lists_that_divide_nothing_are_no_obstacle(tmp_path):
    make_split(tmp_path, {f"val_{stem}": text for stem, text in LABELS.items()}, "{}")
    put(tmp_path / "ImageSets/Main/val.txt", listed_as("val_{}", LABELS))
    put(tmp_path / "ImageSets/Main/train.txt", "elsewhere\n")
    put(tmp_path / "blurred.txt", "images/val_a.jpg\n")
    assert len(load(tmp_path, model_names=["cat", "dog"])) == len(LABELS)


@pytest.mark.parametrize("name", ["coco", "coco128", "coco-seg", "corn-pest", "coco-pose", "dota"])
def test_real_datasets_get_no_finding(shared, name):
    settings = Settings(data=shared / f"datasets/{name}.yaml", strict=True)
    with collecting_findings() as findings:
        coco_truth(load_dataset(settings.part(DataOptions)))
    assert findings == []


@pytest.fixture
def partial(tmp_path):
    """The JSON lists a, b and c, but b is gone."""
    return {
        "data": make_split(tmp_path, {"a": None, "c": None}),
        "annotations": put_json(tmp_path / "t.json", coco_document()),
    }


def test_a_jsons_absent_images_are_skipped(partial):
    assert [entry.image for entry in load(**partial).skipped] == ["b.jpg"]
    assert not load(**partial, count=1, strict=True).skipped
    for options in (
        {"strict": True},
        {"fail_under": "map50=0.5"},
        {"strict": True, "count": 2},
        {"strict": True, "count": 3},
    ):
        with pytest.raises(InputError, match=r"1 of the 3 images .*b\.jpg.* list its images' paths"):
            load(**partial, **options)


def test_a_list_of_images_gates_a_subset_on_purpose(partial, tmp_path):
    subset = put(tmp_path / "subset.txt", "valid/images/a.jpg\nvalid/images/c.jpg\n")
    yaml = put(tmp_path / "subset.yaml", json.dumps({"val": "subset.txt", "annotations": "t.json"}))
    for given in (partial | {"data": subset}, {"data": yaml}):
        dataset, codes = loaded(**given, fail_under="map50=0.5")
        assert (rows_of(dataset), codes) == ({"a": CLEAN["a"], "c": []}, set())
    put(subset, "valid/images/a.jpg\nvalid/images/b.jpg\n")
    with pytest.raises(InputError, match=r"b\.jpg"):
        load(yaml, strict=True)
