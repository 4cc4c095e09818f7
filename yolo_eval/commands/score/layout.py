"""What the numbers of a saved box mean: their order, and their units."""

from dataclasses import dataclass

import numpy as np

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Ints
from yolo_eval.core.settings import Settings

CENTRE, LEFT_TOP, CORNERS = ("cx", "cy", "w", "h"), ("x", "y", "w", "h"), ("x1", "y1", "x2", "y2")
_TENSORFLOW_CORNERS = ("y1", "x1", "y2", "x2")


@dataclass(frozen=True)
class BoxLayout:
    """`columns` names a row's five numbers in the file's order, which readers store as a box and then a score."""

    columns: tuple[str, ...]
    normalised: bool

    def read(self, saved: SavedColumns, rows: Ints | slice) -> tuple[Floats, Floats]:
        """The rows' left, top, width and height in the file's units, and their confidences."""
        boxes, scores = saved.objects.boxes[rows], saved.scores[rows]
        if self.columns == (*LEFT_TOP, "conf"):
            return boxes, scores
        numbers = dict(zip(self.columns, [*boxes.T, scores], strict=True))
        form = next(form for form in (CENTRE, LEFT_TOP, CORNERS) if numbers.keys() >= set(form))
        boxes = np.column_stack([numbers[name] for name in form])
        if form == CENTRE:
            boxes[:, :2] -= boxes[:, 2:] / 2
        elif form == CORNERS:
            boxes[:, 2:] -= boxes[:, :2]
        return boxes, numbers["conf"]

    def spelled(self, saved: SavedColumns) -> str:
        """The value of `--columns` that gives this layout."""
        names = [name for name in self.columns if name != "conf" or _has_confidence_column(saved)]
        return ",".join(["class", *names] if saved.form == "txt" else names)


def stated_layout(saved: SavedColumns, settings: Settings) -> BoxLayout:
    """The layout that `--columns` and `--box-units` state, or else the one that the format prescribes."""
    is_txt = saved.form == "txt"
    if (settings.columns or settings.box_units) and not saved.has_layout:
        raise InputError(f"--columns and --box-units describe plain boxes, and {saved.source} holds masks or keypoints")
    normalised = settings.box_units == "normalised" if settings.box_units else is_txt
    usual = BoxLayout((*(CENTRE if is_txt else LEFT_TOP), "conf"), normalised)
    if not settings.columns or not len(saved):
        return usual
    names = settings.columns.replace(",", " ").split()
    numbers = tuple(names[1:] if is_txt else names)
    columns = numbers if _has_confidence_column(saved) else (*numbers, "conf")
    known = (sorted([*form, "conf"]) for form in (CENTRE, LEFT_TOP, CORNERS))
    if sorted(columns) not in known or (is_txt and names[0] != "class"):
        raise InputError(
            f"--columns {settings.columns}: name each number of a box in {saved.source}, as in "
            f"{usual.spelled(saved)}. A box is cx,cy,w,h or x,y,w,h or x1,y1,x2,y2, in any order"
        )
    return BoxLayout(columns, normalised)


def usual_layouts(saved: SavedColumns, normalised: bool) -> list[BoxLayout]:
    """The layouts that common tools write."""
    forms = (CENTRE, LEFT_TOP, CORNERS, _TENSORFLOW_CORNERS)
    orders = [(*form, "conf") for form in forms] + [("conf", *form) for form in forms if _has_confidence_column(saved)]
    return [BoxLayout(columns, normalised) for columns in orders]


def _has_confidence_column(saved: SavedColumns) -> bool:
    return saved.form == "txt" and not np.isnan(saved.scores).all()
