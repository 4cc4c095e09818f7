"""Makes parts of a run's files while the model still runs, so that little is left to do after the last batch."""

import operator
from collections.abc import Sequence
from concurrent.futures import Future

from yolo_eval.core.records import ImageRecord, Sample
from yolo_eval.core.result import CocoIds, Prepared
from yolo_eval.core.threads import Worker
from yolo_eval.report.files.output_checks import planned_place
from yolo_eval.report.files.predictions import EarlyJson
from yolo_eval.report.files.provenance import label_fingerprint
from yolo_eval.report.files.run_folder import OutputOptions
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES, mosaic_makers


class EarlyFiles:
    """`samples` are the planned ones, and the records must arrive in their order."""

    def __init__(
        self, options: OutputOptions, samples: Sequence[Sample], names: Sequence[str], ids: CocoIds | None
    ) -> None:
        self._samples, self._names, self._worker = samples, names, Worker()
        self._fingerprint = self._worker.submit(label_fingerprint, samples, names)
        self._json = EarlyJson(planned_place(options), ids, names) if options.save_json and ids else None
        self._first_records: list[ImageRecord] = []
        self._mosaics: Future[dict[str, bytes]] | None = None

    def add(self, batch_number: int, records: Sequence[ImageRecord]) -> None:
        if self._json:
            self._json.add(records)
        if batch_number < PREVIEW_BATCHES:
            self._first_records += records
        elif not self._mosaics:
            self._mosaics = self._worker.submit(self._draw_mosaics)

    def _draw_mosaics(self) -> dict[str, bytes]:
        return {name: draw().encoded(name) for name, draw in mosaic_makers(self._first_records, self._names).items()}

    def finish(self, records: Sequence[ImageRecord]) -> Prepared:
        # An image may have been left out since, have another size than its header said, or have lost difficult labels.
        samples = [record.sample for record in records]
        is_as_planned = len(samples) == len(self._samples) and all(map(operator.is_, samples, self._samples))
        return Prepared(
            self._json.finish() if self._json else None,
            self._mosaics.result() if self._mosaics else {},
            self._fingerprint.result() if is_as_planned else None,
        )
