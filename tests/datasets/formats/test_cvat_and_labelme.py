import base64
import shutil

import cv2
import numpy as np
import pytest
from dataset_builders import CLEAN, HEIGHT, WIDTH, encoded, load, put, rows_of, snapshot
from label_writers import OBJECTS, cvat_image, labelme_shape, put_cvat, put_images, put_labelme

from yolo_eval import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.datasets.coco.truth import coco_truth
from yolo_eval.ops.boxes import centres_to_corners
from yolo_eval.ops.masks import rle

STAIRS = np.array([[0, 1, 1], [1, 1, 0]], np.uint8)
PNG = base64.b64encode(cv2.imencode(".png", STAIRS * 255)[1]).decode()


def drawn(folder, shapes, **options):
    """The dataset of one image, whose shapes are CVAT's if they are text, and else LabelMe's."""
    put_images(folder / "images", "a")
    if isinstance(shapes[0], str):
        return load(put_cvat(folder / "annotations.xml", [cvat_image("a.jpg", shapes)]), **options)
    return load(put_labelme(folder / "images", {"a": shapes}), **options)


def corners(dataset):
    return (centres_to_corners(dataset.samples[0].labels.boxes) * ([WIDTH, HEIGHT] * 2)).round(2).tolist()


def triangle(left, **more):
    return labelme_shape("cat", left, 2, left + 8, 2, left, 10, kind="polygon", **more)


def cvat_triangle(left, more=""):
    return f'<polygon label="cat" points="{left},2;{left + 8},2;{left},10" {more}/>'


CVAT_BOX = '<box label="cat" xtl="10" ytl="12" xbr="30" ybr="20" {}/>'


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([labelme_shape("cat", 30, 20, 10, 12)], [[10, 12, 30, 20]]),
        ([labelme_shape("cat", 10, 20, 30, 12)], [[10, 12, 30, 20]]),
        ([labelme_shape("cat", 10, 12, 30, 12, 30, 20, 10, 20)], [[10, 12, 30, 20]]),
        ([labelme_shape("cat", 20, 16, 23, 20, kind="circle")], [[15, 11, 25, 21]]),
        ([labelme_shape("cat", 5, 6, 7, 7, kind="mask", mask=PNG)], [[5, 6, 8, 8]]),
        ([labelme_shape("cat", 4, 2, 12, 2, 4, 10, kind=None)], [[4, 2, 12, 10]]),
        ([triangle(4, group_id=0), triangle(20, group_id=0)], [[4, 2, 28, 10]]),
        ([triangle(4, group_id=1), triangle(20, group_id=2)], [[4, 2, 12, 10], [20, 2, 28, 10]]),
        ([triangle(4, group_id=1), triangle(20, group_id=1) | {"label": "dog"}], [[4, 2, 12, 10], [20, 2, 28, 10]]),
        ([labelme_shape("cat", x, 2, x + 8, 8, group_id=1) for x in (4, 20)], [[4, 2, 12, 8], [20, 2, 28, 8]]),
        ([CVAT_BOX.format('rotation="90.00"')], [[16, 6, 24, 26]]),
        (['<ellipse label="cat" cx="20" cy="16" rx="10" ry="4" rotation="90"/>'], [[16, 6, 24, 26]]),
        (['<mask label="cat" rle="1, 4, 1" left="5" top="6" width="3" height="2"/>'], [[5, 6, 8, 8]]),
        ([cvat_triangle(4, 'group_id="3"'), cvat_triangle(20, 'group_id="3"')], [[4, 2, 28, 10]]),
        ([cvat_triangle(4, 'group_id="0"'), cvat_triangle(20, 'group_id="0"')], [[4, 2, 12, 10], [20, 2, 28, 10]]),
    ],
)
def test_each_shape_gives_a_detector_its_box(tmp_path, shapes, expected):
    assert corners(drawn(tmp_path, shapes)) == expected


def test_a_rotated_box_turns_clockwise(tmp_path):
    ((outline,),) = drawn(tmp_path, [CVAT_BOX.format('rotation="30"')], outlines=True).samples[0].labels.masks
    assert outline[:4] == pytest.approx([13.34, 7.54, 30.66, 17.54], abs=0.01)  # its top edge falls to the right


@pytest.mark.parametrize(
    "shape",
    [
        '<mask label="cat" rle="1, 4, 1" left="5" top="6" width="3" height="2"/>',
        labelme_shape("cat", 5, 6, 7, 7, kind="mask", mask=PNG),
    ],
)
def test_a_painted_mask_keeps_its_pixels(tmp_path, shape):
    dataset, expected = drawn(tmp_path, [shape], outlines=True), np.zeros((HEIGHT, WIDTH))
    expected[6:8, 5:8] = STAIRS
    assert (rle.decode(dataset.samples[0].labels.masks[0]) == expected).all()
    assert coco_truth(dataset, masks=True).instances["a"].areas.tolist() == [4]


def test_a_group_is_one_mask_and_a_box_among_polygons_is_a_rectangle(tmp_path):
    shapes = [triangle(4, group_id=1), triangle(20, group_id=1), labelme_shape("cat", 40, 2, 50, 8)]
    with collecting_findings() as findings:
        masks = drawn(tmp_path, shapes, outlines=True).samples[0].labels.masks
    assert masks == [[[4, 2, 12, 2, 4, 10], [20, 2, 28, 2, 20, 10]], [[40, 2, 50, 2, 50, 8, 40, 8]]]
    assert [finding.code for finding in findings] == ["boxes-as-masks"]


@pytest.mark.parametrize(
    ("shapes", "kinds"),
    [
        ([cvat_triangle(4), '<tag label="day"/>', '<polyline label="lane" points="1,1;5,5"/>'], "1 tag, 1 polyline"),
        (
            [triangle(4), labelme_shape("eye", 5, 5, kind="point"), triangle(9) | {"label": "__ignore__"}],
            "1 point, 1 __",
        ),
    ],
)
def test_shapes_that_are_no_objects_are_named(tmp_path, shapes, kinds):
    with collecting_findings() as findings:
        dataset = drawn(tmp_path, shapes)
    assert (dataset.names, len(dataset.samples[0].labels)) == (["cat"], 1)
    assert [kinds in finding.message for finding in findings if finding.code == "shapes-left-out"] == [True]
    with pytest.raises(InputError, match=f"no boxes, polygons or masks, only {kinds}"):
        drawn(tmp_path, shapes[1:])


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ('<cuboid label="cat"/>', "a <cuboid> is not read"),
        ('<box label="cat" xtl="1" ytl="1" xbr="9"/>', "xtl, ytl, xbr, ybr must be numbers"),
        ('<mask label="cat" rle="1, 9" left="5" top="6" width="3" height="2"/>', "do not add up to 3 x 2"),
        (labelme_shape("cat", 1, 1, 9, 9, kind="cuboid"), "a 'cuboid' of 2 points is not read"),
        (labelme_shape("cat", 1, 1, 9, 9, kind="polygon"), "three or more"),
        (labelme_shape("cat", 1, 1, 9, 9, kind="mask", mask=PNG), "must be a PNG of 9 x 9"),
        (labelme_shape(None, 1, 1, 9, 9), "has no `label`"),
    ],
)
def test_a_shape_that_cannot_be_read_is_refused_by_name(tmp_path, shape, cause):
    with pytest.raises(InputError, match=cause):
        drawn(tmp_path, [shape], outlines=True)


def test_difficult_marks_are_read(tmp_path):
    marked = CVAT_BOX.replace(" {}/>", '><attribute name="difficult">true</attribute></box>')
    for name, shapes in {
        "cvat": [marked, cvat_triangle(4)],
        "json": [triangle(9, difficult=True), triangle(4)],
    }.items():
        assert drawn(tmp_path / name, shapes).samples[0].labels.difficult.tolist() == [True, False]
        assert drawn(tmp_path / name, shapes, count_difficult=True).samples[0].labels.difficult is None


def test_a_cvat_export_is_read_whole_or_in_parts(tmp_path):
    images, file = put_images(tmp_path / "set/images"), put_cvat(tmp_path / "set/annotations.xml")
    archive = shutil.make_archive(tmp_path / "export", "zip", file.parent)
    for data, annotations in [(file.parent, None), (file, None), (images, None), (archive, None), (images, archive)]:
        assert rows_of(load(data, annotations=annotations)) == CLEAN
    (images / "b.jpg").unlink()
    assert [each.image for each in load(file).skipped] == ["b.jpg"]


@pytest.mark.parametrize("data", ["", "annotations.xml"])
def test_task_picks_a_projects_subset(tmp_path, data):
    body = [cvat_image(f"{stem}.jpg", own, 'subset="Validation"') for stem, own in OBJECTS.items()]
    body += [cvat_image("a.jpg", OBJECTS["b"], f'subset="{subset}"') for subset in ("Train", "night")]
    put_cvat(tmp_path / "annotations.xml", body)
    for subset, stems in (("Validation", "abc"), ("Train", "a"), ("night", "a")):
        put_images(tmp_path / "images" / subset, stems)
    assert rows_of(load(tmp_path / data, strict=True)) == CLEAN
    for task in ("train", "night"):
        assert rows_of(load(tmp_path / data, task=task, strict=True)) == {"a": [[0, *CLEAN["b"][0][1:]]]}
    with pytest.raises(InputError, match="no `tset` split"):
        load(tmp_path / data, task="tset")


def put_video(folder, visits):
    box = '<box frame="{}" outside="{}" keyframe="{}" xtl="16" ytl="4" xbr="48" ybr="12"/>'
    job = "<job><start_frame>10</start_frame><stop_frame>16</stop_frame><frame_filter>step=2</frame_filter></job>"
    size = f"<original_size><width>{WIDTH}</width><height>{HEIGHT}</height></original_size>"
    for frame in (10, 12, 14, 16):
        put(folder / f"images/frame_{frame:06}.PNG", encoded(".png"))
    track = f'<track id="0" label="dog">{"".join(box.format(*visit) for visit in visits)}</track>'
    return put_cvat(folder / "annotations.xml", [track], job + size)


def test_tracks_are_cut_into_frames(tmp_path):
    rows = rows_of(load(put_video(tmp_path, [(10, 0, 1), (12, 0, 0), (14, 1, 1)]), strict=True))
    dog = [[0, *CLEAN["b"][0][1:]]]
    assert rows == {"frame_000010": dog, "frame_000012": dog, "frame_000014": [], "frame_000016": []}
    with pytest.raises(InputError, match="only its keyframes"):
        load(put_video(tmp_path, [(10, 0, 1), (16, 0, 1)]))
    with pytest.raises(InputError, match="frame 11, which is not among"):
        load(put_video(tmp_path, [(11, 0, 1)]))


@pytest.mark.parametrize("on_disk", ["", "a"])
def test_embedded_images_stand_in_for_missing_files(tmp_path, on_disk):
    folder = put_labelme(put_images(tmp_path / "set", on_disk), imageData=base64.b64encode(encoded()).decode())
    put(folder / "notes.json", "[1]")
    before = snapshot(folder)
    dataset = load(folder)
    assert rows_of(dataset) == CLEAN
    assert [sample.key for sample in dataset.samples if sample.path.startswith(str(folder))] == list(on_disk)
    assert snapshot(folder) == before


def test_embedded_images_of_other_splits_stay_out(tmp_path):
    labels = put_labelme(tmp_path / "json", imageData=base64.b64encode(encoded()).decode())
    assert list(rows_of(load(put_images(tmp_path / "photos", "ab"), annotations=labels))) == ["a", "b"]
