"""A comparison as a comment on a pull request: the verdict and the scores, with the details folded away."""

import re
from collections.abc import Iterator, Sequence

from yolo_eval.commands.compare import tables
from yolo_eval.commands.compare.result import Comparison
from yolo_eval.report.html.page import SummaryTable
from yolo_eval.report.text import printable

_LONGEST_COMMENT = 65_000  # GitHub refuses one of more than 65,536 characters
_MOST_ROWS, _MOST_LINES, _LONGEST_CELL, _LONGEST_LINE = 40, 20, 80, 600
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 %.+-]|\.\D|(?i:gh-)\d")


def comparison_as_markdown(comparison: Comparison) -> str:
    """Users' text that could become a link, a mention or a tag is written as code."""
    baseline, verdicts = comparison.baseline, [each for one in comparison.differences for each in one.verdicts]
    names = ", ".join(_code(each.entry.name) for each in comparison.differences)
    blocks = [f"### {names} against {_code(baseline.name)}"]
    if gates := list(zip(verdicts, tables.gate_lines(comparison), strict=True)):
        failed = [line for verdict, line in gates if not verdict.passed]
        blocks.append(f"**{len(failed)} of {len(gates)} gates failed.**" if failed else "**Every gate passed.**")
        blocks.append(_verbatim(failed or [line for _, line in gates]))
    blocks += map(_table, (tables.models_table(comparison), tables.change_table(comparison, "the baseline")))
    blocks += map(_table, tables.slice_tables(comparison))
    if lines := list(tables.finding_lines(comparison, with_shown=True)):
        blocks.append(_verbatim(lines))
    details = [*tables.detections_tables(comparison), _origins(comparison), *tables.class_tables(comparison)]
    blocks += ["<details><summary>Labels, classes and hashes</summary>", *map(_table, details), "</details>"]
    while len(text := "\n\n".join(blocks) + "\n") > _LONGEST_COMMENT and details:
        del blocks[-2], details[-1]
    return text


def _origins(comparison: Comparison) -> SummaryTable:
    rows = []
    for entry in comparison.entries:
        data, fingerprint = entry.scores.data, entry.scores.fingerprint
        hashes = (data.get("weights_sha256"), fingerprint.get("images"), fingerprint.get("labels"))
        rows.append([entry.name, entry.scores.settings.protocol, *(str(each or "-")[:16] for each in hashes)])
    return SummaryTable("Origins", ["Model", "Protocol", "Weights SHA-256", "Images", "Labels"], rows)


def _table(table: SummaryTable) -> str:
    def row(cells: Sequence[object]) -> str:
        texts = (
            _code(text) if _NOT_PLAIN.search(text) or len(text) > _LONGEST_CELL else text for text in map(str, cells)
        )
        return "| " + " | ".join(text.replace("|", "\\|") for text in texts) + " |"

    title = _code(table.title, _LONGEST_LINE) if _NOT_PLAIN.search(table.title.replace(",", "")) else table.title
    lines = [f"**{title}**", "", row(table.header), "|---" + "|--:" * (len(table.header) - 1) + "|"]
    lines += map(row, table.rows[:_MOST_ROWS])
    notes = [*_more(len(table.rows) - _MOST_ROWS), *([table.note] if table.note else [])]
    return "\n".join([*lines, *(["", f"{'. '.join(notes)}."] if notes else [])])


def _more(count: int) -> Iterator[str]:
    if count > 0:
        yield f"{count} more are in `compare.json`"


def _code(text: str, most: int = _LONGEST_CELL) -> str:
    text = _shortened(text, most)
    fence = _fence(text, 1)
    space = " " if "`" in text or not text else ""
    return f"{fence}{space}{text}{space}{fence}"


def _verbatim(lines: Sequence[str]) -> str:
    shown = [_shortened(line, _LONGEST_LINE) for line in lines[:_MOST_LINES]]
    text = "\n".join([*tables.wrapped(shown), *_more(len(lines) - _MOST_LINES)])
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
