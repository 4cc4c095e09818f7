"""Slices, wanted figures and each class's own confidence in report.html, in real browsers."""

import dataclasses

import cv2
import numpy as np
import pytest
from browser import at
from made_up import HEIGHT, NAMES, WIDTH, classifier_result, detection_result, random_records, record

from yolo_eval.commands.compare.changes import detection_changes
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.report.decisions.analysis import analysed
from yolo_eval.report.decisions.thresholds import find_thresholds
from yolo_eval.report.html.page import ComparisonSummary, save_comparison_report

pytestmark = pytest.mark.heavy

FOLDERS = ("<day>", "night & fog", "rare")


def in_folders(records):
    def moved(number, each):
        folder = FOLDERS[2 if number < 3 else number % 2]
        return dataclasses.replace(each, sample=dataclasses.replace(each.sample, path=f"/{folder}/{number}.jpg"))

    return [moved(number, each) for number, each in enumerate(records)]


def totals(result):
    return result.counts.per_class.sum(axis=0).tolist()


def test_a_slice_has_its_row_and_counts_as_a_run_on_its_images_alone(page):
    records = in_folders(random_records(images=60))
    result = concluded(detection_result(records, slice_by=["folder"], at_conf=0.3))
    page.open(result)
    night, rare = result.slices[1:]
    interval = night.intervals["map50_95"]
    assert [row[:4] for row in page.rows("#slices")][1:] == [
        ["night & fog", "29", str(night.labels), f"{interval.value:.3f} ({interval.low:.3f} to {interval.high:.3f})"],
        ["rare", "3", str(rare.labels), f"{rare.metrics['map50_95']:.3f}"],
    ]
    page.click("#slices td button", "night & fog")
    page.browser.refresh()
    assert page.chosen("slice") == "night & fog"
    assert page.each(".tile strong")[0] == f"{interval.value:.3f}"
    assert "AP50" not in page.each("#classes th")
    for confidence in (0.05, 0.3, 0.75):
        page.type("confidence", confidence)
        alone = detection_result([records[index] for index in night.indices], at_conf=confidence)
        assert page.counts() == totals(alone)
        assert page.matrix(5).tolist() == alone.confusion.matrix.tolist()
    counts = zip(night.indices, alone.counts.per_image.tolist(), strict=True)
    assert page.cards() == {f"{index}.jpg": row for index, row in counts if row[1] + row[2]}
    assert {int(row[0][:-4]) for row in page.rows("#suspects")} <= set(night.indices)
    page.type("confidence", 0.01)
    page.click("h1")
    assert page.chosen("confidence") == "0.050"


def test_a_slice_of_a_comparison_counts_its_own_lost_labels(page, monkeypatch):
    monkeypatch.setattr("yolo_eval.report.html.choice.MOST_IMAGES", 4)
    records = {"a": in_folders(random_records(jitter=3)), "b": in_folders(random_records(jitter=15))[::-1]}
    results = {
        name: concluded(detection_result(each, slice_by=["folder"], at_conf=0.3)) for name, each in records.items()
    }
    save_comparison_report(page.path, results, ComparisonSummary({}))
    page.open(link="#model=1&slice=night+%26+fog&show=lost")
    alone = [
        detection_result([one for one in each if "night" in one.sample.path], at_conf=0.3) for each in records.values()
    ]
    assert page.counts() == totals(alone[1])
    assert f" of the {detection_changes(*alone, 0.3)['boxes'].total('lost')} lost labels" in page.text("#gallery-note")


def test_the_weakest_slices_lead_to_their_misses(page):
    """Small objects are missed, and so is half of what is in a dark image."""
    records, large, small = [], [(10, 10, 110, 110, 0), (150, 10, 250, 110, 0)], (10, 200, 20, 210, 1)
    for number in range(80):
        is_dark, path = number % 4 == 0, str(page.path.parent / f"{number}.png")
        cv2.imwrite(path, np.full((HEIGHT, WIDTH, 3), 20 if is_dark else 100 + number, np.uint8))
        records.append(record(str(number), [*large, small], [(*box, 0.9) for box in large[is_dark:]], path))
    result = analysed(detection_result(records, at_conf=0.3))
    size, dark = result.weak_slices
    page.open(result, "#confidence=0.95")
    assert page.rows("#weak-slices") == [
        [size.name, "Recall", "0.000", "0.875", "80 labels"],
        [dark.name, "Recall", "0.333", "0.667", "60 labels"],
    ]
    page.click("#weak-slices td button", dark.name)
    assert (page.text("#recall"), page.text("#gallery-note")) == ("0.333", "40 misses in 20 images.")
    page.click("#weak-slices td button", size.name)
    assert (page.chosen("filter"), page.chosen("slice")) == (f"misses among {size.name}", "all images")
    assert list(page.cards().values()) == [[0, 0, 1]] * 80


def test_a_run_without_slices_shows_none(page):
    page.open(detection_result())
    assert page.each("#named, #weak, #wanted, label:has(#slice), label:has(#by-class)", "node.hidden") == [True] * 5


GOALS = {"precision": (0.3, 0.7, 0.9, 0.99), "recall": (0.2, 0.5, 0.9, 0.99), "false_alarms_per_image": (0.01, 0.1, 2)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: detection_result(random_records(images=70), at_conf=0.4567),
        lambda: detection_result(random_records(images=8)),
        lambda: classifier_result(images=150),
    ],
)
def test_a_wanted_figure_is_answered_or_declined_as_want_does(page, make):
    result = make()
    page.open(result)
    for figure, values in GOALS.items():
        for value in values:
            wanting = dataclasses.replace(result, settings=result.settings.replace(want=[f"{figure}={value}"]))
            for each in find_thresholds(wanting)[:3]:
                page.go(f"#need={figure}&of={value}&class={each.index}")
                answer = (
                    f"Declined, {each.declined}."
                    if each.declined
                    else f"Use confidence {each.confidence:.3f} for precision {each.counts['precision']:.3f}"
                )
                assert page.text("#wanted-answer").startswith(answer)
    page.go("#of=1")
    assert page.text("#wanted-answer").startswith("Give a number above 0 and below 1")


def test_the_thresholds_of_want_are_listed_and_set_the_slider(page):
    result = concluded(detection_result(random_records(images=100), want=["recall=0.5"]))
    page.open(result)
    assert (page.chosen("wanted-figure"), page.chosen("wanted-value")) == ("recall", "0.5")
    assert [row[:2] for row in page.rows("#thresholds")] == [
        [name, f"{each.confidence:.3f}"]
        for name, each in zip(["all classes", *NAMES], result.thresholds[:-1], strict=True)
    ]
    page.click("#thresholds tr:nth-child(3) td button")
    assert page.counts() == [result.thresholds[2].counts[name] for name in ("tp", "fp", "fn")]


@pytest.mark.parametrize("budget", [10**6, 1])
def test_a_run_with_a_confidence_for_each_class_opens_at_its_own_counts(page, monkeypatch, budget):
    monkeypatch.setattr("yolo_eval.report.html.page._FIGURE_BYTES", budget)
    result = detection_result(thresholds=["cat=0.8123", "dog=0.01", "bird=0.5"], at_conf=0.3)
    page.open(result)
    assert page.counts() == totals(result)
    assert page.matrix(5).tolist() == result.confusion.matrix.tolist()
    assert page.cards() == {
        f"{index}.jpg": row for index, row in enumerate(result.counts.per_image.tolist()) if row[1] + row[2]
    }
    for predicted, actual in np.argwhere(result.confusion.matrix):
        page.go(f"#cell={predicted}-{actual}&cards=99")
        assert np.sum(list(page.cards().values())) == result.confusion.matrix[predicted, actual]
    page.go("#")
    page.type("confidence", 0.6)
    page.browser.refresh()
    assert page.counts() == totals(at(detection_result(), 0.6))
    page.click("#by-class")
    assert page.counts() == totals(result)
