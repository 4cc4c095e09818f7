"""Pascal VOC XML, as the challenge, LabelImg, Roboflow and CVAT write it."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.drawn import shapes
from yolo_eval.datasets.drawn.per_image import OtherFile, PerImageReader
from yolo_eval.datasets.files.image_sets import image_sets, read_stems
from yolo_eval.datasets.files.names import without_image_suffix
from yolo_eval.datasets.files.reading import MIB, some
from yolo_eval.datasets.files.splits import chosen_split
from yolo_eval.datasets.files.xml_file import read_xml, root_tag
from yolo_eval.datasets.labels.annotations import AnnotatedImage
from yolo_eval.datasets.labels.reader import LabelRequest

MAX_FILE_BYTES = 16 * MIB


class VocLabels(PerImageReader):
    title, suffix = "Pascal VOC XML", ".xml"

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        return any(root_tag(file) == "annotation" for file in request.some_paths(".xml"))

    def label_files(self) -> Sequence[str]:
        """If there are no images to say which files belong to the split, its list under `ImageSets` decides."""
        files, folder, split = super().label_files(), self.request.annotations, self.request.options.split
        if self.request.images or not (folder and folder.is_dir() and (lists := image_sets(folder.parent, split))):
            return files
        listing = lists[chosen_split(lists, split, f"{folder.parent / 'ImageSets'}")]
        notice(f"{split}: using {listing}")
        self.follows_split = True
        stems = map(without_image_suffix, read_stems(listing))
        listed = sorted({f"{folder / stem}.xml" for stem in stems})
        if missing := sorted(set(listed) - set(files)):
            raise InputError(f"{listing}: lists images that have no XML ({some(missing, 3)}); give --data too")
        return listed

    def read_file(self, file: str) -> AnnotatedImage:
        root = read_xml(file, MAX_FILE_BYTES)
        if root.tag != "annotation":
            raise OtherFile(f"{file}: not {self.title}, which starts with <annotation>")
        size = root.find("size")
        sides = (0, 0) if size is None else shapes.image_size(size.findtext("height"), size.findtext("width"))
        elements = root.findall("object") or root.findall("objects/object")
        if not elements and root.find(".//bndbox") is not None:
            raise ValueError("has a <bndbox> that is in no <object>")
        return AnnotatedImage((root.findtext("filename") or "").strip(), list(map(_object, elements)), *sides)


def _object(element: Element) -> shapes.Shape:
    """Only its own children are read: a person's <part>s have names and boxes too."""
    if not (name := (element.findtext("name") or "").strip()):
        raise ValueError("an <object> has no <name>")
    box, turned, outline = element.find("bndbox"), element.find("robndbox"), element.find("polygon")
    if outline is not None and outline.find("pt") is not None:
        raise ValueError("is the XML of MIT's LabelMe web tool, which is not read")
    if turned is not None:  # roLabelImg's, in radians
        x, y, w, h, angle = _numbers(turned, "cx", "cy", "w", "h", "angle")
        shape = shapes.box(name, [x - w / 2, y - h / 2, x + w / 2, y + h / 2], math.degrees(angle))
    elif box is not None:
        shape = shapes.box(name, _numbers(box, "xmin", "ymin", "xmax", "ymax"), _rotation(element))
    elif outline is None:
        raise ValueError(f"the <object> {name!r} has no <bndbox>")
    if outline is not None and (len(outline) or (box is None and turned is None)):  # Roboflow's x1, y1, x2 ...
        traced = shapes.polygon(name, shapes.numbers((each.text for each in outline), "a <polygon>'s points"))
        shape = traced if box is None else shape._replace(parts=traced.parts)
    is_difficult = shapes.is_set(element.findtext("difficult") or element.findtext("Difficult"), "<difficult>")
    return shape._replace(difficult=True) if is_difficult else shape


def _numbers(element: Element, *tags: str) -> list[float]:
    return shapes.numbers(map(element.findtext, tags), f"a <{element.tag}>'s {', '.join(tags)}")


def _rotation(element: Element) -> float:
    """CVAT writes a rotated box upright, with its angle in degrees among the attributes."""
    for attributes in element.findall("attributes"):
        for attribute in attributes:
            if attribute.findtext("name") == "rotation":
                return _numbers(attribute, "value")[0]
    return 0
