"""YAMLs, image lists and folders as people leave them."""

import os
import re
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import pytest
from dataset_builders import CLEAN, LABELS, encoded, load, make_dataset, make_split, put, rows_of, snapshot

from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.datasets.config import read_config
from yolo_eval.datasets.files.listing import image_keys
from yolo_eval.datasets.source import find_data

NAMES = "\nnames: [cat, dog]\n"
OTHER = {"z": "0 0.5 0.5 0.5 0.5\n"}


def test_a_real_colab_yaml_gives_its_owners_dataset(shared):
    dataset = load(shared / "datasets/corn-pest/data.yaml")
    assert rows_of(dataset) == rows_of(load(shared / "datasets/corn-pest.yaml"))
    assert len(dataset) == 233
    images = shared / "datasets/corn-pest/valid/images"
    assert dataset.relocated == {"/content/datasets/Corn-Pest-v4-4/valid/images": str(images)}


@pytest.mark.parametrize(
    "paths",
    [
        "val: ./valid/images/",
        "val: ../valid/images",
        "val: valid\\images",
        "val: Valid/Images",
        "valid: valid/images",
        "path:\nval: [valid/images, valid/images]\ntest:  # none",
        "path: valid\nval: images",
        "path: .\nval: valid",
        "train: /content/x/train/images\nval: /content/x/valid/images",
        "val: C:\\Users\\Zoë\\my data\\valid\\images\\",
        "val: 'D:/valid/images'",
        "val: \\\\server\\share\\valid\\images",
        "path: C:\\a\\b\nval: valid\\images",
        "path: ../datasets/moved\nval: valid/images",
        "val: valid/images\nextra: !!python/object/apply:os.mkdir [ran]",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_paths_lead_to_the_split(tmp_path, paths, encoding):
    text = (paths + NAMES).replace("\n", "\r\n").encode(encoding)
    assert rows_of(load(make_dataset(tmp_path / "données 数据 [v2]", yaml=text))) == CLEAN
    assert not Path("ran").exists()


def test_a_relative_path_starts_at_the_root_then_the_yaml_then_the_working_folder(tmp_path, capsys):
    data = put(tmp_path / "yamls/data.yaml", "path: set\nval: valid/images" + NAMES)
    for place, stem in [(Path.cwd(), "working"), (data.parent, "beside"), (tmp_path / "root", "root")]:
        images = make_split(place / "set", {stem: ""})
        assert list(rows_of(load(data, root=tmp_path / "root"))) == [stem]
        said = capsys.readouterr().err
        assert f"val: using {images}" in said
        assert (", not " in said) == (stem != "working")


def test_the_usual_place_is_taken_without_a_word(tmp_path, capsys):
    assert rows_of(load(make_dataset(tmp_path), root=tmp_path)) == CLEAN
    assert "using" not in capsys.readouterr().err


def test_a_folders_yaml_does_not_lead_to_the_dataset_in_the_root(tmp_path):
    make_split(tmp_path, OTHER)
    assert rows_of(load(make_dataset(tmp_path / "new").parent, root=tmp_path)) == CLEAN


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "cp1251"])
def test_comments_may_be_in_any_code_page(tmp_path, encoding):
    text = "# данные\nval: valid/images  # путь\nnames: ['cat', 'dog']  # имена\n"
    dataset = load(make_dataset(tmp_path, yaml=text.encode(encoding)))
    assert (rows_of(dataset), dataset.names) == (CLEAN, ["cat", "dog"])


def test_names_overrule_a_left_over_nc(tmp_path, capsys):
    dataset = load(make_dataset(tmp_path, yaml="val: valid/images\nnc: 80" + NAMES))
    assert (rows_of(dataset), dataset.names) == (CLEAN, ["cat", "dog"])
    assert "`nc` is 80, but `names` has 2" in capsys.readouterr().err


def test_the_longest_tail_wins(tmp_path):
    make_split(tmp_path, OTHER)
    make_split(tmp_path / "x")
    assert rows_of(load(put(tmp_path / "data.yaml", "val: /content/x/valid/images" + NAMES))) == CLEAN


@pytest.mark.parametrize(
    ("paths", "layout"),
    [
        ("train: /content/x/train/images\nval: /content/x/valid/images", "{}"),
        ("val: /content/x/valid/images", "{}"),
        ("val: /content/x/images", "{}"),
        ("val: /content/x/valid/day/images", "day/{}"),
        ("train: /content/a/rgb/images\nval: /content/b/rgb/images", "rgb/{}"),
    ],
)
def test_a_tail_that_could_be_another_split_is_refused(tmp_path, paths, layout):
    with pytest.raises(InputError, match=r"/content/.* was not found"):
        load(make_dataset(tmp_path, yaml=paths + NAMES, layout=layout))


@pytest.mark.parametrize(
    "line",
    [
        "./valid/images/{}.jpg",
        ".\\valid\\images\\{}.jpg ",
        "valid/images/{}.JPG",
        '"C:\\My Data\\valid\\images\\{}.jpg"',
        "/content/set/valid/images/{}.jpg",
        "data/set/valid/images/{}.jpg",
    ],
)
def test_image_lists(tmp_path, line):
    data = make_dataset(tmp_path, {**LABELS, **OTHER}, "val: val.txt" + NAMES)
    put(tmp_path / "val.txt", "\ufeff" + "\r\n\r\n".join(line.format(stem) for stem in "cbaa"))
    dataset = load(data)
    assert list(rows_of(dataset).items()) == list(CLEAN.items())
    assert bool(dataset.relocated) == line.startswith(('"C', "/", "data"))


def test_a_listed_image_that_is_missing_is_reported_and_not_swapped_for_a_namesake(tmp_path):
    data = make_dataset(tmp_path, yaml="val: val.txt" + NAMES)
    make_split(tmp_path, OTHER, "{}")
    put(tmp_path / "val.txt", "./valid/images/a.jpg\n./valid/images/gone.jpg\n/content/train/images/z.jpg\n")
    dataset = load(data)
    assert list(rows_of(dataset)) == ["a"]
    assert sorted(Path(skipped.image).name for skipped in dataset.skipped) == ["gone.jpg", "z.jpg"]


def test_listed_folders_with_namesake_images_do_not_share_a_stand_in(tmp_path):
    data = make_dataset(tmp_path, yaml="val: val.txt" + NAMES, layout="{}")
    make_split(tmp_path, {"a": LABELS["b"]}, "day/{}")
    put(tmp_path / "val.txt", "/content/day/images/a.jpg\n/content/night/images/a.jpg\n")
    dataset = load(data)
    assert list(rows_of(dataset).values()) == [CLEAN["b"]]
    assert [skipped.image for skipped in dataset.skipped] == ["/content/night/images/a.jpg"]


@pytest.mark.parametrize(
    ("split", "file", "content", "said"),
    [
        ("valid/images", "valid/labels/c.jpg.txt", LABELS["b"], r"without an image .*\(1\): .*c\.jpg\.txt"),
        ("[valid/images, more]", "more/x.heic", "", "more holds no images"),
        ("val.txt", "val.txt", "./valid/images/a.jpg\n./valid/images/b.jpg 1", "passed over .*line 2"),
        ("val.txt", "val.txt", "./valid/images/a.jpg\n" * 2, r"more than once .*a\.jpg"),
        ("[valid/images, more]", "more/x.jpg", encoded(), "no label files, .* background: .*more"),
    ],
    ids=["stray label", "empty source", "odd line", "repeated line", "unlabelled source"],
)
def test_nothing_goes_unscored_without_a_word(tmp_path, capsys, split, file, content, said):
    put(tmp_path / file, content)
    assert rows_of(load(make_dataset(tmp_path, yaml=f"val: {split}" + NAMES)))["a"] == CLEAN["a"]
    assert re.search(said, capsys.readouterr().err)


def test_the_labels_of_images_that_were_not_picked_are_no_strays(tmp_path, capsys):
    put(tmp_path / "valid/labels/classes.txt", "cat\ndog\n")
    assert list(rows_of(load(make_dataset(tmp_path), count=1, root=tmp_path))) == ["a"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names:\n  1: dog\n  0: cat", ["cat", "dog"]),
        ("nc: '2'\nnames: {'0': cat, '1': dog}", ["cat", "dog"]),
        (
            "names: [no, yes, null, 007, 1.10, 1e3, 12:30, 2024-01-01]",
            ["no", "yes", "null", "007", "1.10", "1e3", "12:30", "2024-01-01"],
        ),
        ("names: [猫, собака]", ["猫", "собака"]),
        ("shared: &both [cat, dog]\nnames: *both", ["cat", "dog"]),
        ("nc: 2", ["class0", "class1"]),
    ],
)
def test_names_are_kept_as_typed(tmp_path, text, names):
    assert load(make_dataset(tmp_path, yaml="val: valid/images\n" + text)).names == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a dataset YAML"),
        ("- a\n- b", "not a dataset YAML"),
        ("val: valid/images\nnames: [ねこ、いぬ, dog]".encode("shift_jis"), "UTF-8"),
        (("val: valid/images" + NAMES).encode("utf-16-le"), "UTF-8"),
        ("val: valid/images\nnames: [cat, dog", r"data\.yaml:\d: not valid YAML"),
        ("val: valid/images\nnames:\n\t0: cat", "not tabs"),
        ("val:valid/images" + NAMES, r"at 'names: \[cat, dog\]'.*space must follow"),
        ('val: "C:\\Users\\me"' + NAMES, "single quotes"),
        ('val: "C:\\a\\valid\\train"' + NAMES, "single quotes"),
        ("train: valid/images" + NAMES, "no `val` split; it has train"),
        ("val: {a: b}" + NAMES, "`val` must be a path"),
        ("val: valid/labels" + NAMES, "no images in"),
        ("val: valid/images", "no class names"),
        ("val: valid/images\nnames: cat dog", "must be a list"),
        ("val: valid/images\nnames: {1: cat, 2: dog}", "from 0 without gaps"),
        ("val: valid/images\nnames:\n  0: cat\n  1: dog\n  1: cow", r"data\.yaml:5: .*`1` twice"),
        ("val: valid/images\nnc: 99999999999", "`nc` must be"),
    ],
)
def test_a_wrong_yaml_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(make_dataset(tmp_path, yaml=text))


def test_a_training_loops_dict(tmp_path):
    data = {"path": tmp_path, "train": None, "val": [str(make_split(tmp_path))], "nc": 2, "names": {0: "cat", 1: 7}}
    dataset = load(data)
    assert (rows_of(dataset), dataset.names, dataset.root) == (CLEAN, ["cat", "7"], tmp_path)


def test_a_bare_name_is_found_in_the_working_folder_then_the_root_then_the_package(tmp_path):
    assert find_data("coco.yaml", tmp_path) == BUNDLED_DATA / "coco.yaml"
    for place in (tmp_path / "data", Path.cwd()):
        assert put(place / "coco.yaml", "") == find_data("coco.yaml", tmp_path)
    with pytest.raises(InputError, match=r"nowhere\.yaml: no such file"):
        find_data("nowhere.yaml", tmp_path)


@pytest.mark.parametrize("name", ["coco", "coco128", "coco128-seg"])
def test_bundled_yamls_have_cocos_names(shared, name):
    assert read_config(BUNDLED_DATA / f"{name}.yaml").names == read_config(shared / "datasets/coco.yaml").names


def test_clutter_is_ignored(tmp_path):
    data = make_dataset(tmp_path)
    for name in ("._a.jpg", "__MACOSX/a.jpg", ".ipynb_checkpoints/a-checkpoint.jpg", "a.npy", "Thumbs.db"):
        put(tmp_path / "valid/images" / name, b"\0\5\26\7")
    put(tmp_path / "valid/labels/classes.txt", "cat\ndog\n")
    put(tmp_path / "valid/labels.cache", b"cos\nmkdir\n(S'ran'\ntR.")
    dataset = load(data, strict=True)
    assert rows_of(dataset) == CLEAN
    assert not Path("ran").exists()


def test_odd_file_names_find_their_labels(tmp_path):
    stems = ["a b", "照片.v2", "é", "UPPER", "bom", os.fsdecode(b"\xff")]
    data = make_dataset(tmp_path, dict.fromkeys(stems, LABELS["b"]))
    images, labels = tmp_path / "valid/images", tmp_path / "valid/labels"
    (images / "UPPER.jpg").rename(images / "UPPER.JPEG")
    (labels / "UPPER.txt").rename(labels / "UPPER.TXT")
    (labels / "é.txt").rename(labels / unicodedata.normalize("NFD", "é.txt"))
    put(labels / "bom.txt", "\ufeff" + LABELS["b"])
    assert rows_of(load(data)) == dict.fromkeys(stems, CLEAN["b"])


def test_a_background_image_does_not_borrow_the_labels_of_its_twin_in_another_case(tmp_path):
    assert rows_of(load(make_dataset(tmp_path, {"B": LABELS["b"], "b": None}))) == {"B": CLEAN["b"], "b": []}


def test_links_are_followed_once_and_loops_end(tmp_path):
    data, images = make_dataset(tmp_path), tmp_path / "valid/images"
    (images / "a.jpg").rename(tmp_path / "elsewhere.bin")
    (images / "a.jpg").symlink_to(tmp_path / "elsewhere.bin")
    make_split(tmp_path, OTHER, "train/{}")
    for name, target in {"self": images, "up": tmp_path, "knot": "knot", "broken.jpg": "gone"}.items():
        (images / name).symlink_to(target)
    dataset = load(data)
    assert rows_of(dataset) == CLEAN
    assert [Path(skipped.image).name for skipped in dataset.skipped] == ["broken.jpg"]


@pytest.mark.parametrize("own_labels", [False, True])
def test_a_linked_image_folder_uses_its_own_labels_or_else_the_originals(tmp_path, own_labels):
    data = put(tmp_path / "view/data.yaml", "val: images" + NAMES)
    (tmp_path / "view/images").symlink_to(make_split(tmp_path))
    if own_labels:
        put(tmp_path / "view/labels/c.txt", LABELS["b"])
    assert rows_of(load(data)) == ({"a": [], "b": [], "c": CLEAN["b"]} if own_labels else CLEAN)


@pytest.mark.parametrize("kind", ["broken link", "folder", "binary"])
def test_an_unreadable_label_file_is_no_background(tmp_path, kind):
    data, label = make_dataset(tmp_path), tmp_path / "valid/labels/c.txt"
    {
        "broken link": lambda: label.symlink_to("gone"),
        "folder": label.mkdir,
        "binary": lambda: put(label, bytes(range(128, 256))),
    }[kind]()
    (skipped,) = load(data).skipped
    assert skipped.cause.startswith(f"{label}:")


def test_a_bad_row_leaves_its_image_out_unless_strict(tmp_path):
    data = make_dataset(tmp_path, {**LABELS, "d": "0 0.5 0.5 0.5 0.5\n7 0.5 0.5 0.25 0.5\n"})
    dataset = load(data)
    assert rows_of(dataset) == CLEAN
    assert dataset.skipped[0].cause.startswith(f"{tmp_path}/valid/labels/d.txt:2: class 7")
    for strictly in ({"strict": True}, {"fail_under": "map50=0.5"}):
        with pytest.raises(InputError, match=r"d\.txt:2: class 7"):
            load(data, **strictly)
    assert [row[0] for row in rows_of(load(data, single_cls=True, strict=True))["d"]] == [0, 0]


def test_all_images_bad_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"(?s)no image .* can be used.*a\.txt:1: coordinate 20"):
        load(make_dataset(tmp_path, {"a": "0 20 10 5 5"}))


def test_no_label_file_at_all_is_an_error_unless_predictions_are_saved(tmp_path):
    data = make_dataset(tmp_path, {"a": None}, "val: valid/images\ntest: valid/images" + NAMES)
    with pytest.raises(InputError, match=f"{tmp_path}/valid/labels/a.txt"):
        load(data)
    for excuse in ({"save_txt": True}, {"save_json": True}, {"task": "test"}):
        assert rows_of(load(data, **excuse)) == {"a": []}


def test_an_edit_that_keeps_size_and_time_shows_and_nothing_is_written(tmp_path, workplace):
    data, label = make_dataset(tmp_path), tmp_path / "valid/labels/b.txt"
    before, status = snapshot(tmp_path) | snapshot(workplace), label.stat()
    assert rows_of(load(data)) == CLEAN
    label.write_text("0" + LABELS["b"][1:])
    os.utime(label, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert rows_of(load(data))["b"] == [[0, *CLEAN["b"][0][1:]]]
    assert snapshot(tmp_path) | snapshot(workplace) == before


def test_count_takes_the_first_images(tmp_path):
    assert list(rows_of(load(make_dataset(tmp_path), count=2))) == ["a", "b"]


@pytest.mark.parametrize("slow_storage", [False, True])
def test_a_long_scan_keeps_its_order(tmp_path, monkeypatch, slow_storage):
    monkeypatch.setattr("yolo_eval.datasets.scan._SLOW_STORAGE_SECONDS", -1 if slow_storage else 1e9)
    labels = {f"{number:03}": f"{number % 3} 0.5 0.5 0.5 0.5" for number in range(800)}
    dataset = load(make_dataset(tmp_path, labels))
    assert [(s.key, *s.labels.classes) for s in dataset.samples] == [
        (f"{n:03}", n % 3) for n in range(800) if n % 3 < 2
    ]
    assert len(dataset.skipped) == 266


def test_images_with_one_stem_are_kept_apart(tmp_path):
    dataset = load(make_dataset(tmp_path, {"x/1": LABELS["a"], "y/1": LABELS["b"], "y/2": None}))
    assert rows_of(dataset) == {"x/1": CLEAN["a"], "y/1": CLEAN["b"], "2": []}
    assert image_keys(["/d/a.jpg", "/d/a.png", "/d/a.jpg.png"]) == ["a.jpg", "a.png", "a.jpg.png"]


def test_a_folder_is_read_through_its_yaml(tmp_path):
    assert load(make_dataset(tmp_path).parent).names == ["cat", "dog"]


@pytest.mark.parametrize("layout", ["{}/SPLIT", "SPLIT/{}", "SPLIT_set/{}", "obj_SPLIT_data/{}"])
def test_a_folder_without_a_yaml_gives_one_split_and_its_own_or_the_models_names(tmp_path, layout):
    make_split(tmp_path, OTHER, layout.replace("SPLIT", "train"))
    make_split(tmp_path, LABELS, layout.replace("SPLIT", "val"))
    dataset = load(tmp_path, model_names=["x", "y"])
    assert (rows_of(dataset), dataset.names) == (CLEAN, ["x", "y"])
    put(tmp_path / layout.replace("SPLIT", "val").format("labels") / "classes.txt", "cat\r\ndog\r\n")
    assert load(tmp_path, model_names=["x", "y"]).names == ["cat", "dog"]
    with pytest.raises(InputError, match="no `test` split"):
        load(tmp_path, task="test")


def test_a_folder_whose_splits_are_lists_gives_one_split(tmp_path):
    make_split(tmp_path, {**LABELS, **OTHER}, "{}")
    put(tmp_path / "train.txt", "./images/z.jpg")
    put(tmp_path / "Validation.txt", "".join(f"D:\\set\\images\\{stem}.jpg\n" for stem in CLEAN))
    assert rows_of(load(tmp_path, model_names=["x", "y"])) == CLEAN


def test_an_image_folder_takes_the_names_beside_it(tmp_path):
    put(tmp_path / "classes.txt", "cat\ndog\n")
    assert load(make_split(tmp_path, layout="{}"), model_names=["dog", "cat"]).names == ["cat", "dog"]


def test_outlines_keep_polygons_and_refuse_a_dataset_of_boxes(tmp_path, capsys):
    data = make_dataset(tmp_path)
    with pytest.raises(InputError, match="masks need polygons"):
        load(data, outlines=True)
    put(tmp_path / "valid/labels/a.txt", "0 0 0 1 0 0.5 0.5\n1 0 0 1 0 1 1")
    put(tmp_path / "valid/images/d.jpg", encoded())
    a, b, c, _ = load(data, outlines=True, classes="dog").samples
    assert [outline.tolist() for outline in a.labels.masks] == [[[0, 0], [1, 0], [1, 1]]]
    assert b.labels.masks[0].tolist() == [[0.25, 0.125], [0.75, 0.125], [0.75, 0.375], [0.25, 0.375]]
    assert c.labels.masks == []
    assert "rectangles" in capsys.readouterr().err


def test_each_source_of_a_split_finds_its_own_labels(tmp_path):
    (tmp_path / "linked").symlink_to(make_split(tmp_path / "far", {"a": LABELS["a"]}))
    make_split(tmp_path, {"b": LABELS["b"], "c": None})
    for name in ("images", "labels"):
        (tmp_path / "valid" / name).rename(tmp_path / "valid" / name.title())
    assert rows_of(load(put(tmp_path / "data.yaml", "val: [linked, valid/Images]" + NAMES))) == CLEAN


def test_images_linked_one_by_one_find_the_labels_that_they_left(tmp_path):
    (tmp_path / "picked").mkdir()
    for image in make_split(tmp_path / "all").iterdir():
        (tmp_path / "picked" / image.name).symlink_to(image)
    assert rows_of(load(put(tmp_path / "data.yaml", "val: picked" + NAMES))) == CLEAN


@pytest.mark.parametrize("split", ["valid/images", "/content/x/valid/images"])
def test_a_linked_yaml_also_starts_at_its_original(tmp_path, split):
    (tmp_path / "link.yaml").symlink_to(make_dataset(tmp_path / "set", yaml=f"val: {split}" + NAMES))
    assert rows_of(load(tmp_path / "link.yaml")) == CLEAN


def test_other_tools_keys_and_yamls_merge_key(tmp_path):
    text = "base: &base {val: valid/images}\n<<: *base\nannotations: Annotations/\nkpt_shape: [17, 3]" + NAMES
    assert rows_of(load(make_dataset(tmp_path, yaml=text))) == CLEAN


def test_a_read_only_dataset_works_and_a_closed_label_folder_is_no_background():
    script = (
        "import os, sys; from dataset_builders import *; data = sys.argv[1]; load(data)\n"
        "os.chmod(os.path.dirname(data) + '/valid/labels', int(sys.argv[2], 8))\n"
        "os.geteuid() or os.seteuid(65534)\n"  # root may read and write anything
        "assert rows_of(load(data, root='/')) == CLEAN"
    )
    with tempfile.TemporaryDirectory() as scratch:
        data = make_dataset(Path(scratch))
        for path in [*Path(scratch).rglob("*"), Path(scratch)]:
            path.chmod(0o555)
        here = {"cwd": Path(__file__).parent, "capture_output": True, "text": True}
        readable, closed = (
            subprocess.run([sys.executable, "-c", script, data, mode], **here) for mode in ("555", "111")
        )
    assert readable.returncode == 0, readable.stderr
    assert "labels: Permission denied" in closed.stderr
