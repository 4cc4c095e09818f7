"""A user's CSV with a row for each image, joined to the dataset's images by name."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from yolo_eval.datasets.classification.label_file import SUFFIXES
from yolo_eval.datasets.classification.tables import NAME_TITLES, PADDING
from yolo_eval.datasets.files.names import ImageIndex, Parts, best, name_parts, spelling_rank
from yolo_eval.datasets.files.reading import MAX_LIST_BYTES, BadFile, read_text, some
from yolo_eval.datasets.labels.nearby import IMAGE_FOLDERS
from yolo_eval.datasets.spelling import folded

_LINES_ABOVE_HEADER = 20
_NUMBER = re.compile(r"0*(\d+)([.,]0+)?")  # a spreadsheet drops the zeros in front, and may add some behind


class _Entry(NamedTuple):
    line: int
    image: str
    value: str
    parts: Parts


def read_table(file: str, titles: Sequence[str]) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, and the rows with their lines. The header is the first row that has any of the folded `titles`."""
    text = read_text(file, MAX_LIST_BYTES)

    def rows(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := [cell.strip(PADDING) for cell in row]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise BadFile(f"{file}:{reader.line_num}: {error}") from None

    readings = []
    for table in map(rows, ",;\t|"):
        for line, cells in itertools.islice(table, _LINES_ABOVE_HEADER):
            if sum(map(bool, cells)) > 1 and not set(titles).isdisjoint(map(folded, cells)):
                readings.append((line, cells, table))
                break
    if not readings:
        first = text.strip().partition("\n")[0].strip()[:200]
        raise BadFile(f"{file}: needs a header with {titles[0]!r} and another column, but starts with {first!r}")
    _, header, table = min(readings, key=lambda reading: (reading[0], -len(reading[1])))
    return header, _as_wide_as(header, table, file)


def _as_wide_as(header: list[str], rows: Iterator[tuple[int, list[str]]], file: str) -> Iterator[tuple[int, list[str]]]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise BadFile(f"{file}:{line}: {len(cells)} cells under {len(header)} titles; quote a cell with a comma")
        if cells != header:  # as it is repeated where files were joined
            yield line, cells + [""] * (len(header) - len(cells))


def values_in_table(file: str, column: str | None, paths: Sequence[str]) -> tuple[str, list[str]]:
    """The column's title, and its value for each of `paths`, which is empty for an image that has no row."""
    header, lines = read_table(file, [folded(column)] if column else ["image", *NAME_TITLES])
    rows = list(lines)
    name_at, value_at = _columns(file, header, column, [row for _, row in rows], paths)
    cells = [(line, row[name_at], row[value_at]) for line, row in rows if row[name_at]]
    spellings = _commonest_spellings(value for _, _, value in cells)
    entries = [_Entry(line, image, spellings[value], _parts(image)) for line, image, value in cells]
    index = ImageIndex((entry.parts, entry) for entry in entries)
    named: dict[int, str] = {}  # by line, the image that it was taken for
    values = []
    for path in paths:
        found = _entries_for(path, index)
        for entry in found:
            if entry.value != found[0].value:
                earlier = f"{found[0].value!r} on line {found[0].line}"
                raise BadFile(f"{file}:{entry.line}: {path} has {entry.value!r} here, and {earlier}")
            if named.setdefault(entry.line, path) != path:
                raise BadFile(
                    f"{file}:{entry.line}: {entry.image} may be {named[entry.line]} or {path}; add its folder"
                )
        values.append(found[0].value if found else "")
    if not named:
        held = some((entry.image for entry in entries), 2) or "nothing"
        raise BadFile(f"{file}: the column {header[name_at]!r} holds {held}, and names no image such as {paths[0]}")
    if not any(values):
        raise BadFile(f"{file}: the column {header[value_at]!r} is empty for every image")
    return column or header[value_at], values


def _commonest_spellings(values: Iterable[str]) -> dict[str, str]:
    """`Night` and `night` are one value. `folded` would also make `-1` and `1` one."""
    usual: dict[str, str] = {}
    return {
        value: usual.setdefault(" ".join(unicodedata.normalize("NFKC", value).casefold().split()), value)
        for value, _ in Counter(values).most_common()
    }


def _columns(
    file: str, header: list[str], column: str | None, rows: Sequence[list[str]], paths: Sequence[str]
) -> tuple[int, int]:
    """Where the images' names are, and where the values."""
    titles = {at: folded(title) for at, title in enumerate(header) if title}
    asked = [at for at, title in titles.items() if column and title == folded(column)]
    asked = best(asked, lambda at: header[at] == column)
    if len(asked) > 1:
        raise BadFile(f"{file}: {len(asked)} columns are called {column!r}")
    others = [at for at in titles if at not in asked]
    name_at = next((at for known in NAME_TITLES for at in others if titles[at] == known), others[0])
    if titles[name_at] not in NAME_TITLES or titles[name_at].endswith("id"):  # it may just number the rows
        fitting = _naming_most_images(others, rows, paths) or [name_at]
        if len({tuple(_parts(row[at])[0] for row in rows) for at in fitting}) > 1:
            listed = " and ".join(repr(header[at]) for at in fitting)
            raise BadFile(f"{file}: the columns {listed} may each name the images; call the right one `image`")
        name_at = name_at if name_at in fitting else fitting[0]
    choices = asked or [at for at in others if at != name_at]
    if len(choices) > 1:
        listed = some((header[at] for at in choices), 20)
        raise BadFile(f"{file}: say which of {listed} to slice by, as in --slice-by {file}:{header[choices[0]]}")
    return name_at, choices[0]


def _naming_most_images(columns: list[int], rows: Sequence[list[str]], paths: Sequence[str]) -> list[int]:
    """A column of file names comes before one of bare stems or numbers."""
    stems = {_parts(path)[0] for path in paths}
    ranks = {}
    for at in columns:
        cells = {row[at] for row in rows if row[at]}
        if named := [cell for cell in cells if _parts(cell)[0] in stems]:
            ranks[at] = any(f".{cell.rpartition('.')[2].lower()}" in SUFFIXES for cell in named), len(named)
    return best(list(ranks), ranks.get)


def _parts(path: str) -> Parts:
    name, *folders = name_parts(path)
    stem, _, suffix = name.rpartition(".")
    stem = stem if f".{suffix}" in SUFFIXES else name
    return (number[1] if (number := _NUMBER.fullmatch(stem)) else stem, *folders)


def _entries_for(path: str, index: ImageIndex[_Entry]) -> list[_Entry]:
    """A path from another machine must share the image's own folder, or `train/1.jpg` would pass for `val/1.jpg`."""
    parts = _parts(path)
    own = parts[:3] if parts[1:2] and parts[1] in IMAGE_FOLDERS else parts[:2]  # every split may have an `images`
    found = index.agreeing(parts) or [entry for entry in index.nearest(parts) if entry.parts[: len(own)] == own]
    return best(found, lambda entry: spelling_rank(entry.image, path))
