"""COCO JSON as a dataset, as the COCO protocol's truth, and as the source of ids."""

import json
import re
import shutil

import numpy as np
import pytest
from dataset_builders import CLEAN, LABELS, coco_document, load, make_dataset, make_split, put, put_json, rows_of
from pycocotools import mask as coco_mask

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import map_classes
from yolo_eval.datasets.coco.truth import coco_truth
from yolo_eval.datasets.load import load_annotations, load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.outlines import checked_segmentation

BOXES = {"a": [[0, 24, 8, 16, 16], [1, 12, 20, 8, 8]], "b": [[1, 16, 4, 32, 8]], "c": []}
UNLABELLED = dict.fromkeys(LABELS)


def truth_of(data, masks=False, **options):
    settings = Settings(data=data, **options)
    return coco_truth(load_dataset(settings.part(DataOptions), outlines=masks), masks=masks)


def boxes_of(truth):
    return {key: np.column_stack([found.classes, found.boxes]).tolist() for key, found in truth.instances.items()}


def json_dataset(folder, document, labels=UNLABELLED):
    return {"data": make_split(folder, labels), "annotations": put_json(folder / "x.json", document)}


def test_real_coco_needs_no_conversion(shared):
    folder = shared / "datasets/coco"
    direct = load(folder / "images", annotations=folder / "annotations/instances_val2017.json")
    converted = load(shared / "datasets/coco.yaml")
    assert direct.names == converted.names
    for ours, theirs in zip(direct.samples, converted.samples, strict=True):
        assert (ours.key, ours.labels.classes.tolist()) == (theirs.key, theirs.labels.classes.tolist())
        np.testing.assert_allclose(ours.labels.boxes, theirs.labels.boxes, atol=1e-6)  # the files have six digits
    assert sum(found.crowd.sum() for found in truth_of(shared / "datasets/coco.yaml").instances.values()) == 11


@pytest.mark.parametrize(
    "image_ids", [(0, 1, 2), ("007", "7", "x"), (2**53 + 1, 2**53, 2**63 + 1), (2**70 + 1, 2**70, 1)]
)
@pytest.mark.parametrize("category_ids", [(0, 1), (1, 90), ("b", "a")])
def test_ids_are_opaque(tmp_path, image_ids, category_ids):
    given = json_dataset(tmp_path, coco_document(image_ids, category_ids))
    truth = truth_of(**given)
    assert rows_of(load(**given)) == CLEAN
    assert boxes_of(truth) == BOXES
    assert (tuple(truth.ids.images.values()), tuple(truth.ids.categories)) == (image_ids, category_ids)


def test_a_loosely_written_json(tmp_path):
    document = coco_document()
    for image in document["images"]:
        image.update(file_name="C:\\shoot\\" + image["file_name"].replace("jpg", "PNG"), width="64")
    for annotation in document["annotations"]:
        del annotation["area"], annotation["iscrowd"], annotation["id"]
        annotation.update(image_id=str(annotation["image_id"]), bbox=list(map(str, annotation["bbox"])))
    document["categories"] = [
        {"id": 0, "name": "cat"},
        *({**c, "supercategory": "cat"} for c in document["categories"]),
    ]
    document["annotations"][0]["area"] = -1
    given = json_dataset(tmp_path, {})
    put(given["annotations"], "\ufeff" + json.dumps(document))
    truth = truth_of(**given)
    assert boxes_of(truth) == BOXES
    assert truth.instances["a"].areas.tolist() == [256, 64]


def test_annotations_in_the_yaml_are_joined_to_its_names(tmp_path):
    data = make_dataset(tmp_path, UNLABELLED, "val: valid/images\nannotations: {val: x.json}\nnames: [Dog, cow, cat]")
    put_json(tmp_path / "x.json", coco_document(category_ids=(1, 7)))
    truth = truth_of(data)
    assert [truth.instances[key].classes.tolist() for key in "ab"] == [[2, 0], [0]]
    assert truth.ids.categories == [7, 91, 1]  # the cow's index is the cat's id


def test_a_jsons_order_of_categories_is_no_ambiguity(tmp_path):
    document = coco_document(category_ids=(7, 3))
    document["categories"].append({"id": 9, "name": "unused"})
    dataset = load(**json_dataset(tmp_path, document))
    assert dataset.names == ["dog", "cat", "unused"]
    assert map_classes(["cat", "dog"], 2, dataset, Settings().part(DataOptions)).tolist() == [1, 0]


def test_count_classes_and_single_cls_restrict_the_truth(tmp_path):
    given = json_dataset(tmp_path, coco_document(), {"0 unlisted": None, **UNLABELLED})
    assert boxes_of(truth_of(**given, count=1, classes="dog")) == {"a": BOXES["a"][1:]}
    assert boxes_of(truth_of(**given, count=1, classes="dog", single_cls=True)) == {"a": [[0, 12, 20, 8, 8]]}
    assert truth_of(**given, single_cls=True).instances["a"].classes.tolist() == [0, 0]


def test_polygons_rle_and_crowds(tmp_path):
    document, mask = coco_document(), np.zeros((32, 64), np.uint8, order="F")
    mask[4:12, 16:48] = 1
    compressed = {"size": [32, 64], "counts": coco_mask.encode(mask)["counts"].decode()}
    first, second, third = document["annotations"]
    first["segmentation"] = [[24, 8, 40, 8, 40, 24]]
    second.update(iscrowd=1, segmentation={"size": [32, 64], "counts": [516, *[8, 24] * 31, 8, 532]})
    third.update(segmentation=compressed, bbox=None)
    given = json_dataset(tmp_path, document)
    a, b, _ = load(**given, outlines=True).samples
    assert (a.labels.masks, b.labels.masks) == ([first["segmentation"]], [compressed])
    assert b.labels.boxes.tolist() == [CLEAN["b"][0][1:]]
    truth = truth_of(**given, masks=True).instances["a"]
    assert (truth.masks, truth.crowd.tolist()) == ([first["segmentation"], compressed], [False, True])


def test_every_real_rle_passes_the_check_and_a_changed_one_does_not():
    random = np.random.default_rng(0)
    for density in (0, 0.001, 0.1, 0.5, 0.999, 1):
        counts = coco_mask.encode(np.asfortranarray(random.random((300, 200)) < density, np.uint8))["counts"].decode()
        assert checked_segmentation({"size": [300, 200], "counts": counts}, 300, 200)["counts"] == counts
        with pytest.raises(ValueError, match="its mask"):
            checked_segmentation({"size": [300, 200], "counts": counts + "o"}, 300, 200)
        with pytest.raises(ValueError, match="add up"):
            checked_segmentation({"size": [300, 201], "counts": counts}, 0, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [1, 2, 3]}, "four numbers"),
        ({"bbox": [9, 9, -3, 3]}, "negative"),
        ({"category_id": 99}, "category 99"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "near the image"),
        ({"segmentation": {"size": [32, 64], "counts": [5, 10**9]}}, "add up"),
        ({"segmentation": "x"}, "segmentation"),
    ],
)
def test_a_bad_annotation_leaves_its_image_out(tmp_path, change, cause):
    document = coco_document()
    document["annotations"][0]["segmentation"] = [[24, 8, 40, 8, 40, 24]]
    document["annotations"][2].update(change)
    dataset = load(**json_dataset(tmp_path, document), outlines=True)
    assert list(rows_of(dataset)) == ["a", "c"]
    assert "x.json: annotation 2 of image 20: " in dataset.skipped[0].cause
    assert cause in dataset.skipped[0].cause


def test_an_image_of_another_size_is_left_out(tmp_path):
    document = coco_document()
    document["images"][0].update(height=64, width=32)
    assert "64 x 32 pixels (after its EXIF" in load(**json_dataset(tmp_path, document)).skipped[0].cause


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: [d], "not COCO annotations.*got `array`"),
        (lambda d: d | {"images": [{"id": 10, "file_name": "x.jpg"}]}, "none of its images"),
        (lambda d: d | {"images": d["images"] * 2}, "share an id"),
        (lambda d: d | {"images": [*d["images"], {"id": 1, "file_name": "a.jpg"}]}, "several images are named"),
        (lambda d: d | {"categories": ["cat"]}, r"got `str` - at `categories\[0\]`"),
        (lambda d: d | {"categories": [{"name": "cat"}]}, "must have an `id`"),
        (lambda d: d | {"annotations": [{}]}, "`image_id`"),
        (lambda d: d | {"annotations": [{"image_id": 5}]}, "no annotation's `image_id`"),
        (lambda d: d | {"annotations": [d["annotations"][0] | {"bbox": [0.1, 0.1, 0.5, 0.5]}]}, "in pixels"),
    ],
)
def test_a_wrong_json_gets_a_message(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load(**json_dataset(tmp_path, change(coco_document())))


def test_a_name_without_a_suffix_does_not_choose_between_files_by_case(tmp_path):
    document = coco_document()
    document["images"][0]["file_name"] = "a"
    with pytest.raises(InputError, match="a may be any of"):
        load(**json_dataset(tmp_path, document, dict.fromkeys(["x/a", "y/A"])))


def test_folders_tell_namesakes_apart(tmp_path):
    document = coco_document()
    for image, name in zip(document["images"], ["x/1.jpg", "y/1.jpg", "z/2.jpg"], strict=True):
        image["file_name"] = name
    given = json_dataset(tmp_path, document, dict.fromkeys(["x/1", "y/1", "w/1", "w/2"]))
    assert rows_of(load(**given)) == {"x/1": CLEAN["a"], "y/1": CLEAN["b"]}
    with pytest.raises(InputError, match=r"a\.jpg may be any of"):
        load(**json_dataset(tmp_path / "other", coco_document(), dict.fromkeys(["train/a", "val/a"])))


@pytest.mark.parametrize("place", ["annotations/instances_valid.json", "annotations/valid.json"])
def test_the_splits_own_json_is_found(tmp_path, place):
    path = put_json(tmp_path / place, coco_document())
    put_json(tmp_path / "annotations/instances_train.json", coco_document((1, 2, 3)))
    truth = truth_of(make_dataset(tmp_path))
    assert (truth.ids.annotations, truth.ids.images, truth.ids.categories) == (
        path,
        {"a": 10, "b": 20, "c": 30},
        [3, 7],
    )
    assert truth.instances["a"].areas.tolist() == [50, 50]


MISFITS = {
    "lacks an image": lambda d: d["images"].pop(),
    "another size": lambda d: d["images"][0].update(width=128, height=64),
    "another name": lambda d: d["categories"][1].update(name="hound"),
    "lacks a class": lambda d: d["categories"].pop(),
    "swapped names": lambda d: d.update(categories=[{"id": 3, "name": "dog"}, {"id": 7, "name": "cat"}]),
    "no annotations": lambda d: d.pop("annotations"),
    "one more object": lambda d: d["annotations"].append(d["annotations"][0] | {"bbox": [0, 0, 9, 9]}),
    "one object fewer": lambda d: d["annotations"].pop(0),
    "a moved box": lambda d: d["annotations"][0].update(bbox=[26, 8, 16, 16]),
    "two objects' classes swapped": lambda d: [
        a.update(category_id=10 - a["category_id"]) for a in d["annotations"][:2]
    ],
    "not COCO": lambda d: d.clear(),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_a_found_json_that_does_not_fit_gives_way_to_the_labels(tmp_path, misfit, capsys):
    MISFITS[misfit](document := coco_document())
    put_json(tmp_path / "annotations/instances_valid.json", document)
    truth = truth_of(make_dataset(tmp_path))
    assert (boxes_of(truth), truth.ids.annotations, truth.ids.categories) == (BOXES, None, [0, 1])
    assert "Not used for the COCO figures" in capsys.readouterr().err


def test_what_converters_change_leaves_a_json_fitting(tmp_path):
    document = coco_document()
    first, second, third = document["annotations"]
    extras = [first | {"bbox": [1, 1, 9, 9], "iscrowd": 1}, first | {"bbox": [5, 5, 0, 3]}, third]
    document["annotations"] = [second, first | {"bbox": [25, 9, 16, 16]}, third, *extras]
    path = put_json(tmp_path / "annotations/instances_valid.json", document)
    assert truth_of(make_dataset(tmp_path)).ids.annotations == path


@pytest.mark.parametrize("shift", [0, 2])
def test_a_grid_of_objects_is_compared_in_any_order(tmp_path, shift):
    cells = [(x, y) for x in range(0, 64, 4) for y in range(0, 32, 4)]
    data = make_dataset(
        tmp_path, {"a": "".join(f"0 {(x + 1) / 64} {(y + 1) / 32} {2 / 64} {2 / 32}\n" for x, y in cells)}
    )
    objects = [{"image_id": 10, "category_id": 3, "bbox": [x, y, 2, 2]} for x, y in reversed(cells)]
    objects[77]["bbox"][1] += shift
    put_json(tmp_path / "annotations/valid.json", coco_document() | {"annotations": objects})
    assert bool(truth_of(data).ids.annotations) == (not shift)


@pytest.mark.parametrize(("name", "split", "keeps_json"), [("coco128", "train2017", False), ("coco", "val2017", True)])
def test_one_corrected_label_displaces_any_json_but_cocos_own(shared, tmp_path, capsys, name, split, keeps_json):
    shutil.copytree(shared / "datasets" / name, tmp_path / name, copy_function=shutil.copyfile)
    data = shutil.copy(shared / f"datasets/{name}.yaml", tmp_path)
    assert truth_of(data).ids.annotations
    assert "differ" not in capsys.readouterr().err
    label = min((tmp_path / name / "labels" / split).iterdir())
    label.write_text("0 0.5 0.5 0.25 0.25\n" + label.read_text())
    assert bool(truth_of(data).ids.annotations) == keeps_json
    assert re.search(rf"differ from the label files' in 1 of \d+ images \({label.stem}\)", capsys.readouterr().err)


@pytest.mark.parametrize("misfit", ["lacks an image", "another size", "another name", "lacks a class"])
def test_a_named_json_that_does_not_fit_is_refused_before_the_run(tmp_path, misfit):
    MISFITS[misfit](document := coco_document())
    with pytest.raises(InputError, match=r"x\.json"):
        load(make_dataset(tmp_path), annotations=put_json(tmp_path / "x.json", document))


def test_one_class_cut_from_a_larger_json_is_not_scored_against_all_of_it(tmp_path):
    data = make_dataset(tmp_path, {**UNLABELLED, "a": "0 0.5 0.5 0.25 0.5"}, "val: valid/images\nnames: [item]")
    put_json(tmp_path / "annotations/instances_valid.json", coco_document())
    assert boxes_of(truth_of(data, single_cls=True)) == {"a": BOXES["a"][:1], "b": [], "c": []}


def test_ids_without_a_json(shared, tmp_path):
    images = truth_of(make_dataset(tmp_path, dict.fromkeys(["007", "01", "1", "x", "²"], ""))).ids.images
    assert images == {"007": 7, "01": "01", "1": "1", "x": "x", "²": "²"}
    for name, expected in [("coco", [1, 13, 90]), ("coco128", [0, 11, 79])]:
        ignored = shutil.ignore_patterns("annotations")
        shutil.copytree(shared / "datasets" / name, tmp_path / "renamed" / name, ignore=ignored)
        categories = truth_of(shutil.copy(shared / f"datasets/{name}.yaml", tmp_path / "renamed")).ids.categories
        assert [categories[index] for index in (0, 11, 79)] == expected


def test_masks_from_label_polygons(tmp_path):
    found = truth_of(make_dataset(tmp_path, {"a": "0 0 0 1 0 1 0.5"}), masks=True).instances["a"]
    assert (found.masks, found.areas.tolist()) == ([[[0, 0, 64, 0, 64, 16]]], [512])


def test_a_json_alone_needs_no_images(tmp_path):
    document = coco_document()
    document["annotations"][0]["keypoints"] = [1, 2, 2, 3, 4, 1]
    document["annotations"][1]["num_keypoints"] = 0
    settings = Settings(annotations=put_json(tmp_path / "x.json", document))
    dataset = load_annotations(settings.part(DataOptions))
    truth = coco_truth(dataset, keypoints=True)
    assert (rows_of(dataset), boxes_of(truth)) == (CLEAN, BOXES)
    assert truth.instances["a"].keypoints.tolist() == [[[1, 2, 2], [3, 4, 1]], [[0, 0, 0], [0, 0, 0]]]
    assert truth.instances["a"].difficult.tolist() == [False, True]


def test_a_json_alone_may_lack_sizes_and_list_a_placeholder(tmp_path):
    document = coco_document()
    del document["images"][0]["height"]
    document["categories"].insert(0, {"id": 0, "name": "__background__"})
    settings = Settings(annotations=put_json(tmp_path / "x.json", document))
    with pytest.raises(InputError, match="has no `width` and `height`"):
        load_annotations(settings.part(DataOptions))
    dataset = load_annotations(settings.part(DataOptions), unknown_side=100)
    assert ([sample.height for sample in dataset.samples], dataset.reader.annotations.placeholder_id) == (
        [100, 32, 32],
        0,
    )


def test_frames_of_another_sequence_are_not_taken_for_the_annotated_ones(tmp_path):
    document = coco_document()
    for image, name in zip(document["images"], ["x/img/1.jpg", "y/img/2.jpg", "y/img/3.jpg"], strict=True):
        image["file_name"] = "/their/machine/" + name
    given = json_dataset(tmp_path, document, dict.fromkeys(["z/img/1", "y/img/2"]))
    assert rows_of(load(**given)) == {"2": CLEAN["b"]}


def test_images_gathered_into_one_folder_are_found_by_name(tmp_path):
    document = coco_document()
    for image in document["images"]:
        image["file_name"] = f"/data/upload/{image['id']}/{image['file_name']}"
    assert rows_of(load(**json_dataset(tmp_path, document))) == CLEAN


def test_a_syntax_fault_is_shown_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"x\.json:2, at 'NaN.*not valid JSON"):
        load_annotations(
            Settings(annotations=put(tmp_path / "x.json", '{"images": [],\n"categories": NaN}')).part(DataOptions)
        )


@pytest.mark.parametrize("degrees", [90, 90.0, "270"])
def test_a_box_with_cvats_rotation_is_turned(tmp_path, degrees):
    document = coco_document()
    for annotation in document["annotations"]:
        annotation.update(segmentation=[], attributes={"occluded": False, "rotation": 0.0})
    document["annotations"][2].update(bbox=[20, 12, 16, 8], attributes={"rotation": degrees})
    given = json_dataset(tmp_path, document)
    assert boxes_of(truth_of(**given))["b"][0] == pytest.approx([1, 24, 8, 8, 16])
    (outline,) = truth_of(**given, masks=True).instances["b"].masks[0]
    assert sorted(np.reshape(outline, (4, 2)).round(6).tolist()) == [[24, 8], [24, 24], [32, 8], [32, 24]]


def test_upright_boxes_alone_are_not_taken_for_outlines(tmp_path):
    settings = Settings(annotations=put_json(tmp_path / "x.json", coco_document()))
    with pytest.raises(InputError, match="has only boxes"):
        load_annotations(settings.part(DataOptions), outlines=True)
