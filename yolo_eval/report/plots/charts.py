"""The two kinds of chart: lines, and a heat map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_eval.core.records import Floats, Ints
from yolo_eval.report.plots.canvas import GRID, INK, MUTED, WHITE, Canvas, Colour, colour
from yolo_eval.report.plots.lettering import lettering

TITLE, LABEL, TICK, LEGEND, _DOT_LABEL = 34, 30, 25, 25, 19  # font sizes in pixels
_LEFT, _TOP, _WIDTH, _HEIGHT, _BOTTOM = 135, 85, 1080, 860, 115  # of the plotting area and its margins
_LEGEND_ROW, _LEGEND_NAME_WIDTH = 38, 380
_HEAT_SIDE, _HEAT_NAME_WIDTH, _NUMBERED_CELL = 1300, 380, 40
_HEAT_STOPS = np.array([colour(stop) for stop in ("e1edfa", "b4d2ef", "6aaad9", "2171b5", "08306b")], float)
_CENTRE, _RIGHT, _BELOW = (0.5, 0.5), (1, 0.5), (0.5, 0)


@dataclass(frozen=True)
class Series:
    """A line of a chart. The legend lists it if it has a name."""

    x: Floats
    y: Floats
    colour: Colour
    width: int
    name: str = ""
    figure: str = ""  # stands after the name, and is never cut short
    dots: Sequence[int] = ()  # the points to mark
    dot_labels: Sequence[str] = ()  # what to write under each


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Floats  # evenly spaced, from one end to the other

    @classmethod
    def covering(cls, label: str, low: float, high: float) -> "Axis":
        """An axis with about five steps of a round size."""
        rough = (high - low or 1) / 6
        magnitude = 10 ** math.floor(math.log10(rough))
        step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= rough)
        first = math.floor(low / step)
        return cls(label, np.arange(first, max(math.ceil(high / step), first + 1) + 1) * float(step))

    def fraction(self, values: Floats) -> Floats:
        return (values - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def marks(self) -> list[tuple[float, str]]:
        decimals = max(0, -math.floor(math.log10(self.ticks[1] - self.ticks[0]) + 1e-9))
        return [(at, f"{tick:.{decimals}f}") for at, tick in zip(self.fraction(self.ticks), self.ticks, strict=True)]


def line_chart(title: str, x: Axis, y: Axis, series: Sequence[Series]) -> Canvas:
    """Lines with a legend to their right. The first series lies on top."""
    legend = [line for line in series if line.name]
    name_width = max((lettering(line.name, LEGEND, _LEGEND_NAME_WIDTH).shape[1] for line in legend), default=0)
    figure_width = max((lettering(line.figure, LEGEND).shape[1] for line in legend), default=0)
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    legend_right = right + 120 + name_width + figure_width
    canvas = Canvas.blank(legend_right + 30, _TOP + max(_HEIGHT + _BOTTOM, len(legend) * _LEGEND_ROW))

    for at, text in x.marks():
        canvas.fill(_LEFT + at * _WIDTH - 1, _TOP, 2, _HEIGHT, GRID)
        canvas.text(text, _LEFT + at * _WIDTH, bottom + 12, TICK, MUTED, anchor=_BELOW)
    for at, text in y.marks():
        canvas.fill(_LEFT, bottom - at * _HEIGHT - 1, _WIDTH, 2, GRID)
        canvas.text(text, _LEFT - 12, bottom - at * _HEIGHT, TICK, MUTED, anchor=_RIGHT)
    canvas.fill(_LEFT - 1, _TOP, 2, _HEIGHT, MUTED)
    canvas.fill(_LEFT - 1, bottom - 1, _WIDTH + 2, 2, MUTED)
    canvas.text(title, _LEFT, _TOP / 2, TITLE, max_width=legend_right - _LEFT)
    canvas.text(x.label, _LEFT + _WIDTH / 2, bottom + 76, LABEL, anchor=_CENTRE)
    canvas.text(y.label, 34, _TOP + _HEIGHT / 2, LABEL, anchor=_CENTRE, upward=True)

    for line in reversed(series):
        points = np.column_stack([_LEFT + x.fraction(line.x) * _WIDTH, bottom - y.fraction(line.y) * _HEIGHT])
        canvas.line(points, line.colour, line.width)
        for index in line.dots:
            canvas.dot(points[index], line.width + 5, line.colour)
        for index, label in zip(line.dots, line.dot_labels, strict=False):
            canvas.text(label, points[index, 0] + 8, points[index, 1] + 8, _DOT_LABEL, line.colour, anchor=(0, 0))
    for row, line in enumerate(legend):
        middle = _TOP + (row + 0.5) * _LEGEND_ROW
        canvas.line(np.array([[right + 40, middle], [right + 84, middle]]), line.colour, line.width)
        canvas.text(line.name, right + 98, middle, LEGEND, max_width=_LEGEND_NAME_WIDTH)
        canvas.text(line.figure, legend_right, middle, LEGEND, MUTED, anchor=_RIGHT)
    return canvas


def _heat_colours(shares: Floats) -> Ints:
    stops = np.linspace(0, 1, len(_HEAT_STOPS))
    return np.stack([np.interp(shares, stops, channel) for channel in _HEAT_STOPS.T], axis=-1).astype(np.uint8)


def heat_map(title: str, subtitle: str, names: Sequence[str], counts: Ints, shares: Floats) -> Canvas:
    """A square of predicted (rows) against true classes, shaded by `shares` and, where they fit, with `counts`."""
    cell = min(_HEAT_SIDE // len(names), 170)
    side, size = cell * len(names), min(round(cell * 0.82), TICK)
    margin = max(lettering(name, size, _HEAT_NAME_WIDTH).shape[1] for name in names) + 12
    left, top = 75 + margin, 125
    width = left + max(side + 180, lettering(subtitle, TICK).shape[1] + 20)
    canvas = Canvas.blank(width, top + side + margin + 75)

    shades = np.where(counts[..., None] > 0, _heat_colours(shares), np.uint8(255))
    canvas.pixels[top : top + side, left : left + side] = cv2.resize(
        shades, (side, side), interpolation=cv2.INTER_NEAREST_EXACT
    )
    for index, name in enumerate(names):
        start, middle = index * cell, (index + 0.5) * cell
        canvas.fill(left + start, top, 1, side, GRID)
        canvas.fill(left, top + start, side, 1, GRID)
        canvas.text(name, left - 8, top + middle, size, anchor=_RIGHT, max_width=_HEAT_NAME_WIDTH)
        canvas.text(name, left + middle, top + side + 8, size, anchor=_BELOW, upward=True, max_width=_HEAT_NAME_WIDTH)
    canvas.frame(left - 1, top - 1, left + side, top + side, MUTED)
    if cell >= _NUMBERED_CELL:
        digits = min(cell // 4, LABEL, round(cell * 1.4 / len(str(counts.max()))))
        for row, column in np.argwhere(counts):
            x, y, share = left + (column + 0.5) * cell, top + (row + 0.5) * cell, shares[row, column]
            paint = WHITE if share > 0.6 else INK
            canvas.text(str(counts[row, column]), x, y - 0.55 * digits, digits, paint, anchor=_CENTRE)
            canvas.text(f"{share:.0%}", x, y + 0.65 * digits, round(digits * 0.8), paint, anchor=_CENTRE)

    bar = left + side + 36
    canvas.pixels[top : top + side, bar : bar + 28] = _heat_colours(np.linspace(1, 0, side))[:, None].repeat(28, 1)
    for share in np.linspace(0, 1, 6):
        canvas.text(f"{share:.0%}", bar + 38, top + side * (1 - share), TICK, MUTED)
    canvas.text(title, left, 40, TITLE)
    canvas.text(subtitle, left, 85, TICK, MUTED)
    canvas.text("True", left + side / 2, top + side + margin + 36, LABEL, anchor=_CENTRE)
    canvas.text("Predicted", 36, top + side / 2, LABEL, anchor=_CENTRE, upward=True)
    return canvas
