"""XML elements that know their line. A document type is refused, so no entity can expand."""

from pathlib import Path
from xml.parsers import expat

from pomcp_agent.errors import FormatError, unknown_name
from pomcp_agent.formats.text import read_bytes

MAX_DEPTH = 64


class Element:
    __slots__ = ("attributes", "children", "line", "parts", "path", "tag")

    def __init__(self, path: Path, line: int, tag: str, attributes: dict[str, str]) -> None:
        self.path, self.line, self.tag, self.attributes = path, line, tag, attributes
        self.children: list[Element] = []
        self.parts: list[str] = []

    def error(self, cause: str) -> FormatError:
        return FormatError(f"{self.path}:{self.line}: {cause}")

    def words(self) -> list[str]:
        return "".join(self.parts).split()

    def allow(self, *tags: str) -> None:
        for child in self.children:
            if child.tag not in tags:
                raise child.error(f"in <{self.tag}>: {unknown_name('element', child.tag, tags)}")

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def optional(self, tag: str) -> "Element | None":
        found = self.all(tag)
        if len(found) > 1:
            raise found[1].error(f"<{tag}> was already given on line {found[0].line}")
        return found[0] if found else None

    def one(self, tag: str) -> "Element":
        if (found := self.optional(tag)) is None:
            raise self.error(f"<{self.tag}> has no <{tag}>")
        return found

    def attribute(self, name: str) -> str:
        if not self.attributes.get(name, "").strip():
            raise self.error(f"<{self.tag}> has no attribute {name}")
        return self.attributes[name].strip()

    def whole_number(self, name: str, least: int, most: int) -> int:
        text = self.attribute(name)
        digits = text.removeprefix("-")
        if not (digits.isdecimal() and len(text) < 19 and least <= int(text) <= most):
            raise self.error(f"{name} must be from {least} to {most:,}, not {text[:40]!r}")
        return int(text)


def starts_like_xml(path: Path) -> bool:
    return read_bytes(path, None, first=4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"<"


def read_xml(path: Path, max_bytes: int, root: str) -> Element:
    parser, stack = expat.ParserCreate(), [Element(path, 1, "file", {})]

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(path, parser.CurrentLineNumber, tag, attributes)
        if len(stack) > MAX_DEPTH:
            raise element.error(f"elements are nested over {MAX_DEPTH} deep")
        stack[-1].children.append(element)
        stack.append(element)

    def refuse_doctype(*_: object) -> None:
        raise FormatError(f"{path}:{parser.CurrentLineNumber}: a <!DOCTYPE> is not accepted")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, lambda tag: stack.pop()
    parser.CharacterDataHandler = lambda text: stack[-1].parts.append(text)
    parser.StartDoctypeDeclHandler = refuse_doctype
    content = read_bytes(path, max_bytes)
    # XML allows nothing before its declaration, but people leave blank lines there.
    body = content.lstrip()
    declared, end, rest = body.partition(b"?>")
    try:
        parser.Parse(declared + end + content[: -len(body) or None] + rest, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise FormatError(f"{path}:{error.lineno}: not valid XML: {cause}") from None
    except FormatError:
        raise
    except (LookupError, ValueError) as error:
        raise FormatError(f"{path}:1: the declared encoding cannot be read: {error}") from None
    found = stack[0].children[0]
    if found.tag != root:
        raise found.error(f"expected a <{root}> document, found <{found.tag}>")
    return found
