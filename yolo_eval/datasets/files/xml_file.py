"""Reading XML, with no entity ever expanded."""

import re
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from yolo_eval.datasets.files.reading import BadFile, read_start, read_text

# These declarations can expand to gigabytes of text, or pull in another file's.
_DECLARATION = re.compile("<!(ENTITY|ATTLIST)")
_COMMENT = re.compile("<!--.*?(-->|$)", re.DOTALL)


def read_xml(path: str, limit: int) -> ElementTree.Element:
    """The root element of a file of at most `limit` bytes."""
    text = read_text(path, limit)
    if declared := _DECLARATION.search(text):
        line = text.count("\n", 0, declared.start()) + 1
        raise BadFile(f"{path}:{line}: has an XML {declared[1]} declaration, which is never expanded; remove it")
    content = text.lstrip()  # XML allows nothing before its declaration
    try:
        return ElementTree.fromstring(content.rstrip("\x1a"))
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(content))
        raise BadFile(f"{path}:{line}: not valid XML: {ErrorString(error.code)}") from None


def root_tag(path: str) -> str:
    """The name of the first element, from the start of the file alone."""
    found = re.search(r"<([A-Za-z][\w.-]*)", _COMMENT.sub("", read_start(path)))
    return found[1] if found else ""
