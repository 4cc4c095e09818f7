"""An ensemble of detectors, whose boxes all go into one NMS."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from yolo_eval.backends.kinds import KINDS
from yolo_eval.backends.protocol import Backend, BatchShape, Wrapper
from yolo_eval.core.errors import InputError
from yolo_eval.ops.heads import Prediction


class Ensemble(Wrapper):
    """All members run on the same engine and device, so the input is prepared once, by the first."""

    def __init__(self, members: Sequence[Backend], labels: Sequence[str]) -> None:
        super().__init__(members[0])
        self._members = members
        for member, label in zip(members, labels, strict=True):
            if not KINDS[member.info.kind].mergeable:
                raise InputError(f"only detectors form an ensemble, and the task of {label} is {member.info.kind}")
            if member.info.class_count != self.info.class_count or _reordered(member.info.names, self.info.names):
                raise InputError(
                    f"an ensemble needs the same classes in the same order: {labels[0]} has {self.info.names}, "
                    f"{label} has {member.info.names}"
                )
        options = frozenset().union(*(member.info.options for member in members))  # an option may suit just one
        self.info = dataclasses.replace(self.info, stride=max(each.info.stride for each in members), options=options)

    def expect(self, shapes: Sequence[BatchShape]) -> None:
        for member in self._members:
            member.expect(shapes)

    def infer(self, inputs: Any) -> Prediction:
        """The members find the same objects, so NMS is needed even if none of them needs it alone."""
        return Prediction([head for member in self._members for head in member.infer(inputs).heads])

    def close(self) -> None:
        for member in reversed(self._members):
            member.close()


def _reordered(first: Sequence[str] | None, second: Sequence[str] | None) -> bool:
    return list(first or ()) != list(second or ()) and sorted(first or ()) == sorted(second or ())
