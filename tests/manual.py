"""README.md and docs/ as data: their examples, links and flags."""

import re
import shlex
import textwrap
from dataclasses import dataclass

from support import ROOT

PAGES = [path.relative_to(ROOT).as_posix() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
_BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^```$|(?<=\n\n)(?P<indented>(?: {4}.*\n)+)", re.M)
_PROGRAMS = ("yolo-eval ", "python", "torchrun ", "pip ", "tests/run")


@dataclass(frozen=True)
class Example:
    """One shell command, or one block of Python."""

    code: str
    is_python: bool = False
    output: tuple[str, ...] = ()  # the lines shown under a command that has a `$` in front

    @property
    def words(self):
        return shlex.split(self.code, comments=True)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples_of(page):
    """In the page's order. An indented block is taken for commands if it starts with a program's name."""
    for block in _BLOCK.finditer(text_of(page)):
        text = textwrap.dedent(block["fenced"] or block["indented"])
        lines = re.sub(r"\s*\\\n\s*", " ", text).splitlines()
        if block["language"] == "python":
            yield Example(text, is_python=True)
        elif text.startswith("$ "):
            yield Example(lines[0].removeprefix("$ "), output=tuple(lines[1:]))
        elif block["language"] == "sh" or text.startswith(_PROGRAMS):
            yield from (Example(command) for line in lines if line for command in line.split(" && "))


def install_beside_yolov5():
    return [example for example in examples_of("docs/migrating.md") if example.code.startswith("pip ")]


def dependencies():
    """As pyproject.toml lists them. Python 3.10 has no TOML parser."""
    return re.findall(r'"(.+)"', re.search(r"^dependencies = \[\n(.*?)^]", text_of("pyproject.toml"), re.M | re.S)[1])


def _prose_of(page):
    return _BLOCK.sub("", text_of(page))


def relative_links_of(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", _prose_of(page)) if "://" not in target]


def anchors_of(page):
    """The headings, as GitHub names them."""
    headings = re.findall(r"^#+ (.*)", _prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
