"""A converted model's outputs for a blank canvas, from which their layout is recognised."""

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
    """The outputs of one call, with everything else that is known about the model."""

    outputs: Outputs
    specs: Sequence[TensorSpec]
    batch: int
    canvas: Canvas
    channels_first: bool
    metadata: Metadata
    dataset_classes: Callable[[], int | None]  # a last resort, because the model may have other classes

    def real(self, output: int) -> Floats:
        return real_values(self.outputs[output], self.specs[output])

    @property
    def named_classes(self) -> int | None:
        return len(self.metadata.names) if self.metadata.names else None

    def refusal(self, reason: str) -> InputError:
        shapes = ", ".join(describe_shape(output.shape) for output in self.outputs)
        return InputError(f"the model gives {shapes} for a {self.canvas[0]}x{self.canvas[1]} input: {reason}")

    def declared(self, *fitting: str) -> str | None:
        """Return the layout that the metadata or --output-layout states, if any. It must be one of `fitting`."""
        layout = self.metadata.output_layout
        if layout not in (None, *fitting):
            raise self.refusal(f"--output-layout can be {' or '.join(fitting)}, not {layout}")
        return layout
