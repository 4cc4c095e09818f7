"""Every text file reads alike in UTF-8, PowerShell's UTF-16 and Excel's cp1252."""

import codecs
import json

import pytest
from dataset_builders import CLEAN, LABELS, coco_document, encoded, load, make_dataset, make_split, put, rows_of

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import map_classes
from yolo_eval.datasets.classification.folders import load_class_dataset
from yolo_eval.datasets.options import DataOptions

NAMES = ["café", "œuf – 5 €"]


@pytest.fixture(params=["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def save(request):
    return lambda path, text: put(path, text.replace("\n", "\r\n").encode(request.param))


def test_yaml_image_list_and_labels(tmp_path, save):
    make_split(tmp_path, layout="été/{}")
    save(tmp_path / "été/labels/a.txt", f"# vérifié\n{LABELS['a']}")
    save(tmp_path / "liste à part.txt", "".join(f"./été/images/{stem}.jpg\n" for stem in CLEAN))
    dataset = load(save(tmp_path / "data.yaml", f"val: liste à part.txt\nnames: [{', '.join(NAMES)}]\n"), strict=True)
    assert (dataset.names, rows_of(dataset)) == (NAMES, CLEAN)


def test_class_list(tmp_path, save):
    make_split(tmp_path, layout="{}")
    save(tmp_path / "classes.txt", "\n".join(NAMES))
    assert load(tmp_path).names == NAMES


def test_coco_json(tmp_path, save):
    document = coco_document()
    for category, name in zip(document["categories"], NAMES, strict=True):
        category["name"] = name
    images = make_split(tmp_path, dict.fromkeys(CLEAN))
    dataset = load(images, annotations=save(tmp_path / "t.json", json.dumps(document, ensure_ascii=False, indent=1)))
    assert (dataset.names, rows_of(dataset)) == (NAMES, CLEAN)


def test_a_classifiers_label_table(tmp_path, save):
    for name in ("thé.jpg", "b.jpg"):
        put(tmp_path / name, encoded())
    table = save(tmp_path / "labels.csv", f"filename;label\nthé.jpg;{NAMES[1]}\nb.jpg;{NAMES[0]}\n")
    dataset = load_class_dataset(Settings(data=tmp_path, label_file=table, strict=True).part(DataOptions), NAMES, 2)
    assert {sample.key: sample.labels.classes.item() for sample in dataset.samples} == {"thé": 1, "b": 0}


@pytest.mark.parametrize("mark", [codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE])
def test_a_label_file_with_only_a_byte_order_mark_is_background(tmp_path, mark, caplog):
    assert rows_of(load(make_dataset(tmp_path, LABELS | {"c": mark}), strict=True)) == CLEAN
    assert "REPLACEMENT" not in caplog.text


@pytest.mark.parametrize(("names", "encoding"), [(["猫", "狗"], "gbk"), (["кот", "собака"], "cp1251")])
def test_names_in_another_code_page_do_not_hide_another_order(tmp_path, names, encoding):
    data = make_dataset(tmp_path, yaml=f"val: valid/images\nnames: [{', '.join(names)}]".encode(encoding))
    with pytest.raises(InputError, match="UTF-8"):
        map_classes(names[::-1], 2, load(data), Settings().part(DataOptions))
