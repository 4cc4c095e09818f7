"""Other tools' ways to name images, classes and columns: each gets the right score, or an error with the flag."""

import json
import shutil

import pytest
from pycocotools.coco import COCO
from saved_support import counts, make_truth, polygon, save, score
from support import DEMO_DATA, demo_settings

from yolo_eval import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.datasets.coco.truth import COCO_CATEGORY_IDS
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.engine.publish import publish
from yolo_eval.engine.validation import validate

COUNT = 12
DEMO = ["--data", DEMO_DATA, "--count", COUNT]
NAMES = ["circle", "square", "triangle", "star", "cross"]
PERFECT = (3, 0, 0)


@pytest.fixture(scope="module")
def samples():
    return {sample.key: sample for sample in load_dataset(demo_settings(count=COUNT).part(DataOptions)).samples}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """The JSON that a live run saves."""
    settings = demo_settings(count=COUNT, max_det=20, plots=False, save_json=True, project=tmp_path_factory.mktemp("r"))
    return json.loads((publish(validate(settings)).save_dir / "demo_predictions.json").read_text())


@pytest.fixture(scope="module")
def found(ours):
    """The same with YOLOv5's four keys alone."""
    return [{key: entry[key] for key in ("image_id", "category_id", "bbox", "score")} for entry in ours]


@pytest.fixture
def ap(tmp_path):
    def of(predictions, *flags):
        path = predictions if predictions == tmp_path / "p" else save(tmp_path / "p.json", predictions)
        return pytest.approx(score(tmp_path, path, *flags)["coco"]["bbox"]["ap"], abs=1e-4)

    return of


@pytest.fixture(scope="module")
def right(tmp_path_factory, found):
    folder = tmp_path_factory.mktemp("right")
    figure = score(folder, save(folder / "p.json", found), *DEMO)["coco"]["bbox"]["ap"]
    assert figure > 0.6
    return figure


def changed(entries, **changes):
    return [entry | {key: change(entry) for key, change in changes.items()} for entry in entries]


def stem_number(key):
    return int(key.removeprefix("val_")) + 1


def annotations(samples, image_id, file_name, first_category=0):
    """The demo's labels as a COCO JSON. `image_id` and `file_name` are functions of an image's stem."""
    images, objects = [], []
    for key, sample in samples.items():
        images.append(
            {"id": image_id(key), "file_name": file_name(key), "width": sample.width, "height": sample.height}
        )
        boxes = sample.labels.boxes.astype(float) * ([sample.width, sample.height] * 2)
        for label, (x, y, w, h) in zip(sample.labels.classes.tolist(), boxes.tolist(), strict=True):
            box = [x - w / 2, y - h / 2, w, h]
            objects.append({"image_id": image_id(key), "category_id": label + first_category, "bbox": box})
    categories = [{"id": index, "name": name} for index, name in enumerate(NAMES, first_category)]
    objects = [entry | {"id": number} for number, entry in enumerate(objects, 1)]
    return {"images": images, "categories": categories, "annotations": objects}


def id_in_sorted_order(key):
    """Converters number 1.jpg, 10.jpg, 11.jpg, 12.jpg, 2.jpg ... from 1."""
    return sorted(map(str, range(1, COUNT + 1))).index(str(stem_number(key))) + 1


@pytest.fixture
def numbered(tmp_path, samples):
    document = annotations(samples, id_in_sorted_order, lambda key: f"{stem_number(key)}.jpg", first_category=1)
    return ["--annotations", save(tmp_path / "t.json", document)]


def test_stems_that_are_other_images_ids_need_a_flag(ap, found, right, numbered):
    stems = changed(found, image_id=lambda entry: stem_number(entry["image_id"]))
    with pytest.raises(InputError, match="--match-images name"):
        ap(stems, *numbered)
    assert ap(stems, *numbered, "--match-images", "name") == right


def test_masks_without_boxes_show_the_same_doubt(ap, found, numbered):
    masks = changed(
        found,
        image_id=lambda entry: stem_number(entry["image_id"]),
        segmentation=lambda entry: [polygon(*entry["bbox"])],
        bbox=lambda entry: None,
    )
    with pytest.raises(InputError, match="--match-images name"):
        ap(masks, *numbered)


def test_the_truths_own_ids_need_no_flag(ap, found, right, numbered):
    own = changed(
        found, image_id=lambda e: id_in_sorted_order(e["image_id"]), category_id=lambda e: e["category_id"] + 1
    )
    with collecting_findings() as findings:
        assert ap(own, *numbered) == right
    assert not findings


def test_a_file_name_outranks_the_id(ap, found, right, numbered):
    ultralytics = changed(
        found,
        image_id=lambda entry: stem_number(entry["image_id"]),
        file_name=lambda entry: f"{stem_number(entry['image_id'])}.jpg",
        category_id=lambda entry: entry["category_id"] + 1,
    )
    assert ap(ultralytics, *numbered) == right


def test_file_names_of_another_split_are_unknown(tmp_path):
    truth, found = make_truth(tmp_path)
    other = save(tmp_path / "p.json", changed(found, file_name=lambda entry: f"test_{entry['image_id']}.jpg"))
    with pytest.raises(InputError, match=r"unknown image .*test_1.*--match-images id"):
        score(tmp_path, other, *truth)
    assert counts(score(tmp_path, other, *truth, "--match-images", "id")) == PERFECT


def test_our_json_fits_a_truth_with_any_ids(tmp_path, ap, ours, right, samples):
    keys = list(samples)
    document = annotations(samples, lambda key: keys[keys.index(key) - 1], lambda key: f"data/{key}.jpg")
    for entry in document["categories"]:
        entry["id"] = 4 - entry["id"]
    document["annotations"] = changed(document["annotations"], category_id=lambda entry: 4 - entry["category_id"])
    truth = save(tmp_path / "t.json", document)
    assert (ours[0]["file_name"], ours[0]["category_name"]) == (
        f"images/val/{ours[0]['image_id']}.jpg",
        NAMES[ours[0]["category_id"]],
    )
    assert ap(ours, "--annotations", truth) == right
    coco = COCO(save(truth, document | {"info": {}}))
    assert len(coco.loadRes(str(tmp_path / "p.json")).anns) == len(ours)


@pytest.fixture
def day_and_night(tmp_path, samples, found):
    """Half of the images in each folder, under the same six names; and the predictions for both."""
    names = {key: f"{('day', 'night')[at // 6]}/{at % 6:03}" for at, key in enumerate(samples)}
    for key, name in names.items():
        shutil.copy(samples[key].path, save(tmp_path / "images" / f"{name}.jpg", ""))
        labels = zip(samples[key].labels.classes.tolist(), samples[key].labels.boxes.tolist(), strict=True)
        save(tmp_path / "labels" / f"{name}.txt", "\n".join(" ".join(map(str, [at, *box])) for at, box in labels))
    data = save(tmp_path / "d.yaml", {"val": ["images/day", "images/night"], "test": "images/night", "names": NAMES})
    return ["--data", data], changed(found, image_id=lambda entry: names[entry["image_id"]])


def test_a_namesake_in_another_folder_is_another_image(ap, day_and_night, right):
    data, both = day_and_night
    day, night = ([entry for entry in both if entry["image_id"].startswith(time)] for time in ("day", "night"))
    assert ap(both, *data) == right
    for predictions in (both, day):
        with pytest.raises(InputError, match=r"unknown image.*day/00|day/00.*unknown image"):
            ap(predictions, *data, "--task", "test")
    moved = changed(night, image_id=lambda entry: entry["image_id"].replace("night/", "C:\\copy\\") + ".jpg")
    assert ap(moved, *data, "--task", "test") == ap(night, *data, "--task", "test").expected
    with pytest.raises(InputError, match="unknown image"):
        ap(changed(night, image_id=lambda entry: int(entry["image_id"][-3:])), *data)


def test_our_json_of_one_folder_fits_a_split_of_both(tmp_path, ap, day_and_night):
    data, both = day_and_night
    night = [entry for entry in both if entry["image_id"].startswith("night")]
    ap(night, *data, "--task", "test", "--save-json")
    saved = json.loads((tmp_path / "runs" / "exp" / "p_predictions.json").read_text())
    assert {entry["image_id"] for entry in saved} == set(range(6))
    assert ap(saved, *data) == ap(night, *data).expected


def from_1(entries):
    return changed(entries, category_id=lambda entry: entry["category_id"] + 1)


def test_ids_from_1(ap, found, right):
    with collecting_findings() as findings:
        assert ap(from_1(found), *DEMO) == right
    assert [finding.code for finding in findings] == ["class-ids-renumbered"]


def test_ids_from_1_without_the_last_class_need_a_flag(ap, found):
    fewer = [entry for entry in found if entry["category_id"] != 4]
    with pytest.raises(InputError, match="--category-ids from-1"):
        ap(from_1(fewer), *DEMO)
    assert ap(from_1(fewer), *DEMO, "--category-ids", "from-1") == ap(fewer, *DEMO).expected


def test_a_model_that_never_predicts_class_0_needs_none(ap, found):
    weak = changed(found, category_id=lambda entry: entry["category_id"] or 3)
    assert ap(weak, *DEMO) == ap(weak, *DEMO, "--match-classes", "index").expected


def test_a_model_with_a_further_class_is_not_taken_to_count_from_1(ap, found):
    with pytest.raises(InputError, match="in doubt"):
        ap(changed(found, category_id=lambda entry: entry["category_id"] or 5), *DEMO)


def test_indices_in_another_order_are_not_taken_for_the_truths(tmp_path, ap, found, samples):
    truth = save(tmp_path / "t.json", annotations(samples, str, lambda key: f"{key}.jpg", first_category=10))
    with pytest.raises(InputError, match="in doubt"):
        ap(changed(found, category_id=lambda entry: (entry["category_id"] + 2) % 5), "--annotations", truth)


@pytest.mark.parametrize(("first", "flags"), [(75, []), (20, ["--category-ids", "coco"])])
def test_cocos_91_ids_on_a_dataset_of_its_80_classes(tmp_path, ap, found, right, samples, first, flags):
    document = annotations(samples, str, lambda key: f"{key}.jpg", first)
    document["categories"] = [{"id": index, "name": str(index) if index else "person"} for index in range(80)]
    truth = ["--annotations", save(tmp_path / "t.json", document)]
    detr = changed(found, category_id=lambda entry: COCO_CATEGORY_IDS[first + entry["category_id"]])
    if flags:  # every id is a class index too
        with pytest.raises(InputError, match="--category-ids coco"):
            ap(detr, *truth)
        detr.append(detr[0] | {"category_id": 12})
    assert ap(detr, *truth, *flags) == right


def test_a_category_name_outranks_the_id(ap, found, right):
    sahi = changed(found, category_name=lambda e: NAMES[e["category_id"]], category_id=lambda e: 4 - e["category_id"])
    assert ap(sahi, *DEMO) == right
    stranger = [*sahi, sahi[0] | {"category_name": "zebra"}]
    with pytest.raises(InputError, match=r"zebra.*--match-classes name"):
        ap(stranger, *DEMO)
    assert ap(stranger, *DEMO, "--match-classes", "name") == right


@pytest.mark.parametrize(("prefix", "codes"), [("", []), ("shape ", ["class-names-differ"])])
def test_names_that_the_truth_lacks_leave_it_to_the_ids(ap, found, right, prefix, codes):
    with collecting_findings() as findings:
        assert ap(changed(found, category_name=lambda entry: f"{prefix}{entry['category_id']}"), *DEMO) == right
    assert [finding.code for finding in findings] == codes


def test_a_dataset_json_goes_by_its_own_lists(ap, found, right, samples, numbered):
    def image_id(key):
        return COUNT + 1 - stem_number(key)

    document = annotations(samples, image_id, lambda key: f"{stem_number(key)}.jpg")
    document["annotations"] = changed(found, image_id=lambda entry: image_id(entry["image_id"]))
    assert ap(document, *numbered) == right
    document["images"][0]["width"] = 640
    with pytest.raises(InputError, match=r"1\.jpg is 640 x"):
        ap(document, *numbered)
    with pytest.raises(InputError, match="no annotation has a `score`"):
        ap(json.loads(numbered[1].read_text()), *numbered)


def numbers(entry, samples, columns, normalised):
    sample = samples[entry["image_id"]]
    x, y, w, h = entry["bbox"]
    if normalised:
        x, y, w, h = x / sample.width, y / sample.height, w / sample.width, h / sample.height
    values = {"x": x, "y": y, "w": w, "h": h, "cx": x + w / 2, "cy": y + h / 2, "x1": x, "y1": y, "x2": x + w}
    values |= {"y2": y + h, "conf": entry["score"], "class": entry["category_id"]}
    return [values[name] for name in columns.split(",")]


def txt_folder(tmp_path, entries, samples, columns, normalised=True):
    for key in samples:
        rows = [numbers(entry, samples, columns, normalised) for entry in entries if entry["image_id"] == key]
        save(tmp_path / "p" / f"{key}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    return tmp_path / "p"


@pytest.mark.parametrize("columns", ["class,conf,cx,cy,w,h", "class,x1,y1,x2,y2,conf", "class,x,y,w,h,conf"])
def test_columns_in_another_order(tmp_path, ap, found, right, samples, columns):
    folder = txt_folder(tmp_path, found, samples, columns)
    with pytest.raises(InputError, match=f"--columns {columns} would fit"):
        ap(folder, *DEMO)
    assert ap(folder, *DEMO, "--columns", columns) == right


def test_txt_rows_with_class_names_and_pixels(tmp_path, ap, found, right, samples):
    named, columns = changed(found, category_id=lambda entry: NAMES[entry["category_id"]]), "class,conf,x1,y1,x2,y2"
    folder = txt_folder(tmp_path, named, samples, columns, normalised=False)
    with pytest.raises(InputError, match="--box-units pixels"):
        ap(folder, *DEMO)
    with pytest.raises(InputError, match=f"--columns {columns} would fit"):
        ap(folder, *DEMO, "--box-units", "pixels")
    assert ap(folder, *DEMO, "--box-units", "pixels", "--columns", columns) == right


def test_classes_txt_names_the_numbers(tmp_path, ap, found, right, samples):
    reversed_classes = changed(found, category_id=lambda entry: 4 - entry["category_id"])
    folder = txt_folder(tmp_path, reversed_classes, samples, "class,cx,cy,w,h,conf")
    save(folder / "classes.txt", "\n".join(reversed(NAMES)))
    assert ap(folder, *DEMO) == right


@pytest.mark.parametrize(
    ("columns", "normalised", "flags"),
    [
        ("x1,y1,x2,y2", False, ["--columns", "x1,y1,x2,y2"]),
        ("y1,x1,y2,x2", False, ["--columns", "y1,x1,y2,x2"]),
        ("cx,cy,w,h", False, ["--columns", "cx,cy,w,h"]),
        ("x,y,w,h", True, ["--box-units", "normalised"]),
    ],
)
def test_a_bbox_in_another_format(ap, found, right, samples, columns, normalised, flags):
    other = changed(found, bbox=lambda entry: numbers(entry, samples, columns, normalised))
    with pytest.raises(InputError, match=" ".join(flags)):
        ap(other, *DEMO)
    assert ap(other, *DEMO, *flags) == right


def test_boxes_that_only_miss_are_scored(tmp_path, found):
    weak = changed(found, bbox=lambda entry: [*entry["bbox"][:2], entry["bbox"][2] / 3, entry["bbox"][3] / 3])
    assert score(tmp_path, save(tmp_path / "p.json", weak), *DEMO)["metrics"]["map50"] < 0.02


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--match-images", "id"], "needs COCO JSON"),
        (["--category-ids", "annotations"], "needs a COCO JSON"),
        (["--category-ids", "coco"], "80 classes"),
        (["--category-ids", "from-1"], "Its classes are 1 to 5"),
        (["--category-ids", "index", "--match-classes", "name"], "either"),
        (["--columns", "conf,x,y,w,h"], "as in x,y,w,h"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(ap, found, flags, message):
    with pytest.raises(InputError, match=message):
        ap(found, *DEMO, *flags)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_windows_encodings(tmp_path, encoding):
    truth, found = make_truth(tmp_path, files=("été.jpg", "b.jpg", "c.jpg"))
    named = changed(found, image_id=lambda entry: ["été", "b"][entry["image_id"] - 1])
    (tmp_path / "p.json").write_text(json.dumps(named, ensure_ascii=False), encoding)
    assert counts(score(tmp_path, tmp_path / "p.json", *truth)) == PERFECT
    save(tmp_path / "p" / "b.txt", "").write_text("1 0.25 0.65 0.5 0.5 0.7\r\n", encoding)
    assert counts(score(tmp_path, tmp_path / "p", *truth)) == (1, 0, 2)
