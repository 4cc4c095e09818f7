"""A converted model's answer to a blank canvas, from which its outputs are recognised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from yolo_eval.backends.converted.heads import real_values
from yolo_eval.backends.converted.layouts import Outputs
from yolo_eval.backends.feeding import describe_shape
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.row_evidence import Canvas
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats


@dataclass(frozen=True)
class Probe:
    """One call of the model, and what is known beside it."""

    outputs: Outputs
    specs: Sequence[TensorSpec]
    batch: int
    canvas: Canvas
    channels_first: bool
    metadata: Metadata
    dataset_classes: Callable[[], int | None]  # a last resort: the data's classes need not be the model's

    def real(self, output: int) -> Floats:
        return real_values(self.outputs[output], self.specs[output])

    @property
    def named_classes(self) -> int | None:
        return len(self.metadata.names) if self.metadata.names else None

    def refusal(self, reason: str) -> InputError:
        shapes = ", ".join(describe_shape(output.shape) for output in self.outputs)
        return InputError(f"the model gives {shapes} for a {self.canvas[0]}x{self.canvas[1]} input: {reason}")

    def declared(self, *fitting: str) -> str | None:
        """The layout that the metadata or the flag gives, which must be one that fits these shapes."""
        layout = self.metadata.output_layout
        if layout not in (None, *fitting):
            raise self.refusal(f"--output-layout can be {' or '.join(fitting)}, not {layout}")
        return layout
