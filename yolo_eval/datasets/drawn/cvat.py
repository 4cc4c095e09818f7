"""CVAT's own XML: "CVAT for images", and "CVAT for video", whose tracks are cut into frames."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from xml.etree.ElementTree import Element

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.records import Bools
from yolo_eval.datasets.drawn import shapes
from yolo_eval.datasets.drawn.reader import ShapeReader
from yolo_eval.datasets.files.reading import MIB, BadFile, collector_paused, some
from yolo_eval.datasets.files.splits import SPLIT_WORD, chosen_split
from yolo_eval.datasets.files.xml_file import read_xml, root_tag
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.labels.reader import LabelRequest

MAX_FILE_BYTES = 512 * MIB
MAX_FRAMES = 1_000_000
_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton")


class CvatLabels(ShapeReader):
    title = "CVAT XML"

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        return any(root_tag(file) == "annotations" for file in request.some_paths(".xml"))

    def read_annotations(self) -> Annotations:
        files = [file for file in self.request.paths(".xml") if root_tag(file) == "annotations"]
        if len(files) > 1:
            raise BadFile(
                f"{self.request.annotations} holds several CVAT files; give --annotations one of {some(files)}"
            )
        file = files[0]
        with collector_paused():
            root = read_xml(file, MAX_FILE_BYTES)
            try:
                images = list(self._images(root, file) if root.find("track") is None else self._frames(root, file))
            except ValueError as fault:
                raise BadFile(f"{file}: {fault}") from None
        labels = [each for each in root.iterfind("meta/*/labels/label") if each.findtext("type") not in _WITHOUT_AREA]
        return self.annotations_of(images, [name for each in labels if (name := each.findtext("name", "").strip())])

    def _images(self, root: Element, file: str) -> Iterator[AnnotatedImage]:
        """A project's export holds all of its subsets, each with its images in a folder of that name."""
        elements, split = root.findall("image"), self.request.options.split
        subsets = sorted({element.get("subset", "") for element in elements})
        if split in subsets or (len(subsets) > 1 and any(map(SPLIT_WORD.search, subsets))):
            subsets, self.follows_split = [chosen_split(subsets, split, file)], True
            notice(f"{split}: using the subset {subsets[0]} of {file}")
            own = [path for path in self.request.images if subsets[0] in path.split(os.sep)[:-1]]
            self.request = replace(self.request, images=own or self.request.images)
        for element in elements:
            if (subset := element.get("subset", "")) in subsets:
                if not (name := element.get("name")):
                    raise ValueError("an <image> has no `name`")
                size = shapes.image_size(element.get("height"), element.get("width"))
                drawn = ((shape, shape) for shape in element)
                yield self._image(f"{subset}/{name}" if len(subsets) > 1 else name, size, drawn, file)

    def _frames(self, root: Element, file: str) -> Iterator[AnnotatedImage]:
        """CVAT saves a video's frames as frame_000000.png and so on. A frame that no track visits is background."""
        task = next((each for each in root.iterfind("meta/*") if each.tag in ("task", "job")), None)
        if task is None or root.find("image") is not None:
            raise ValueError("tracks are read only from one task or job; export this as `CVAT for images`")
        ends = shapes.numbers(
            [task.findtext("start_frame") or 0, task.findtext("stop_frame")], "<stop_frame> and its start"
        )
        stepped = re.search(r"step\s*=\s*([1-9]\d{0,8})", task.findtext("frame_filter") or "")
        numbers = range(int(ends[0]), int(ends[1]) + 1, int(stepped[1]) if stepped else 1)
        if numbers[MAX_FRAMES:]:
            raise ValueError(f"has more than the limit of {MAX_FRAMES:,} frames")
        frames: dict[int, list[tuple[Element, Element]]] = {number: [] for number in numbers}
        is_interpolated = root.find("track/*[@keyframe='0']") is not None
        for track in root.iterfind("track"):
            visits = {int(shapes.numbers([shape.get("frame")], "a track's frames")[0]): shape for shape in track}
            shown = {number: shape for number, shape in visits.items() if shape.get("outside") != "1"}
            if not is_interpolated and any(a in shown and b - a > numbers.step for a, b in pairwise(sorted(visits))):
                raise ValueError(f"track {track.get('id')} has only its keyframes; export this as `CVAT for images`")
            for number, shape in shown.items():
                if number not in frames:
                    raise ValueError(f"track {track.get('id')} has frame {number}, which is not among the task's")
                frames[number].append((track, shape))
        size = shapes.image_size(*(root.findtext(f"meta//original_size/{side}") for side in ("height", "width")))
        return (self._image(f"frame_{number:06}.png", size, drawn, file) for number, drawn in frames.items())

    def _image(
        self, name: str, size: tuple[int, int], drawn: Iterable[tuple[Element, Element]], file: str
    ) -> AnnotatedImage:
        """`drawn` holds each shape after the element that gives its label and its group: itself, or its track."""
        found = []
        try:
            for owner, element in drawn:
                if element.tag in _WITHOUT_AREA:
                    self.passed_over[element.tag] += 1
                else:
                    group = owner.get("group_id", "0")
                    found.append((None if group == "0" else group, _shape(owner.get("label", "").strip(), element)))
        except ValueError as fault:
            return AnnotatedImage(name, [], *size, fault=f"{file}: {name}: {fault}")
        return AnnotatedImage(name, shapes.grouped(found), *size)


def _shape(name: str, element: Element) -> shapes.Shape:
    def numbers(*keys: str) -> list[float]:
        return shapes.numbers(map(element.get, keys), f"a <{element.tag}>'s {', '.join(keys)}")

    if not name:
        raise ValueError(f"a <{element.tag}> has no `label`")
    degrees = numbers("rotation")[0] if "rotation" in element.attrib else 0
    if element.tag == "box":
        shape = shapes.box(name, numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    elif element.tag == "ellipse":
        shape = shapes.ellipse(name, numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    elif element.tag == "polygon":
        points = shapes.numbers(re.split("[;,]", element.get("points", "")), "a <polygon>'s points")
        shape = shapes.polygon(name, points)
    elif element.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        pixels = partial(_pixels, element.get("rle", ""), int(height), int(width))
        shape = shapes.painting(name, left, top, width, height, pixels)
    else:
        raise ValueError(f"a <{element.tag}> is not read; boxes, polygons, ellipses and masks are")
    marks = (each.text for each in element if each.get("name") == "difficult")
    return shape._replace(difficult=shapes.is_set(next(marks, ""), "the attribute `difficult`"))


def _pixels(text: str, height: int, width: int) -> Bools:
    """The runs of a mask go row by row through its own box, and start with background."""
    runs = np.array(shapes.numbers(text.split(","), "a <mask>'s runs"))
    if runs.min() < 0 or runs.sum() != height * width:
        raise ValueError(f"a <mask>'s runs do not add up to {width} x {height} pixels")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs.astype(np.int64)).reshape(height, width)
