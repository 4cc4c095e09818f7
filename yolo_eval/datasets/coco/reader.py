"""A COCO JSON that the user named. It gives the labels too, unless the dataset has YOLO label files."""

from yolo_eval.core.records import Instances
from yolo_eval.datasets.coco.document import CocoFile, read_coco
from yolo_eval.datasets.coco.truth import CocoTruth, entries_of, json_truth, scored_categories
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.labels.annotation_reader import AnnotationReader
from yolo_eval.datasets.labels.annotations import AnnotatedImage
from yolo_eval.datasets.labels.reader import LabelRequest
from yolo_eval.datasets.yolo.label_files import LabelFiles


class CocoLabels(AnnotationReader):
    title = "COCO JSON"
    annotations: CocoFile

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        if (path := request.annotations) and path.is_dir():
            return len(request.paths(".json")) == 1
        return bool(path and not (path.is_file() and path.suffix.lower() in (".xml", ".csv", ".data")))

    def read_annotations(self) -> CocoFile:
        assert self.request.annotations
        return read_coco(next(iter(self.request.files(".json")), self.request.annotations))

    def read_objects(self, image: AnnotatedImage) -> Instances:
        objects = self.annotations.instances(image, masks=self.request.outlines, keypoints=self.request.keypoints)
        return objects.replace(difficult=None)  # that marks people without keypoints, for the COCO figures alone

    def load(self, dataset: Dataset) -> Dataset:
        # Label files count only where the YAML says what their class numbers mean.
        if self.request.names and (files := LabelFiles(self.request, dataset.names)).exist and not files.lack_keypoints:
            labelled = files.scan(dataset)
            if not files.lack_masks:
                # A JSON that does not fit is better refused before the run than after it.
                scored_categories(self.annotations, labelled, self.request.options)
                self.entries = entries_of(self.annotations, labelled.samples)
                return labelled
        self.annotations.require_shapes(self.request.outlines, self.request.keypoints)
        return super().load(dataset)

    def report_empty_boxes(self) -> None:
        """`json_truth` reports them instead, because the COCO figures still count them."""

    def coco_truth(self, dataset: Dataset, masks: bool, keypoints: bool) -> CocoTruth:
        return json_truth(self.annotations, self.entries, dataset, self.request.options, masks, keypoints, named=True)
