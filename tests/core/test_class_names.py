import numpy as np
import pytest

from yolo_eval.core.class_names import parse_class_names


@pytest.mark.parametrize(
    "stored", [["cat", 7], ("cat ", "7"), {1: 7, 0: "cat"}, {"1": "7", "0": "cat"}, np.array(["cat", "7"])]
)
def test_every_way_to_store_names_gives_one_list(stored):
    assert parse_class_names(stored) == ["cat", "7"]


def test_a_blank_name_is_replaced():
    assert parse_class_names(["cat", " "]) == ["cat", "class1"]


@pytest.mark.parametrize(
    ("stored", "message"),
    [({0: "a", 2: "b"}, "without gaps"), ({0: "a", "0": "b"}, "without gaps"), ("cat", "a list"), ([["a"]], "a list")],
)
def test_doubtful_names_are_refused(stored, message):
    with pytest.raises(ValueError, match=message):
        parse_class_names(stored)
