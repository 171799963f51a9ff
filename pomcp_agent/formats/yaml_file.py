"""YAML as people write it: `1e-3` is a number, and a repeated or unknown key is an error."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from pomcp_agent.errors import FormatError, unknown_name
from pomcp_agent.formats.text import read_text

MAX_BYTES = 8 << 20
MAX_DEPTH = 32
MAX_VALUES = 2_000_000
FORMAT_VERSION = 1


class Section(dict[str, Any]):
    """A mapping that remembers where each key was written."""

    path: Path
    line: int
    lines: dict[str, int]

    def error(self, key: str | None, cause: str) -> FormatError:
        return FormatError(f"{self.path}:{self.lines.get(key or '', self.line)}: {cause}")

    def allow(self, kind: str, known: Iterable[str]) -> None:
        known = list(known)
        for key in self:
            if key not in known:
                raise self.error(key, unknown_name(kind, key, known))

    def section(self, key: str) -> "Section":
        """The mapping under a key; an absent or empty one is empty."""
        value = self.get(key)
        if value is None:
            value = Section()
            value.path, value.line, value.lines = self.path, self.lines.get(key, self.line), {}
        if not isinstance(value, Section):
            raise self.error(key, f"{key} must hold `name: value` lines, not {value!r}")
        return value


class _Loader(yaml.SafeLoader):
    path: Path

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count values as if aliases were expanded, since whoever uses them will do so."""
        mark, before = self.peek_event().start_mark, self._values
        alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(None, None, f"nested over {MAX_DEPTH} deep", mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._values += self._sizes.get(id(node), MAX_VALUES) if alias else 1
        self._sizes[id(node)] = self._values - before
        if self._values > MAX_VALUES:
            raise yaml.MarkedYAMLError(None, None, f"holds over {MAX_VALUES:,} values", mark)
        return node


def _construct_section(loader: _Loader, node: Any) -> Section:
    section = Section()
    section.path, section.line, section.lines = loader.path, node.start_mark.line + 1, {}
    for key, _ in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        if name in section.lines:
            cause = f"the key {name!r} was already given on line {section.lines[name]}"
            raise FormatError(f"{loader.path}:{line}: {cause}")
        section.lines[name] = line
    section.update(
        {str(k): value for k, value in loader.construct_mapping(node, deep=True).items()}
    )
    return section


def _construct_integer(loader: _Loader, node: Any) -> int:
    # YAML 1.1 would read `010` as eight.
    return (
        int(node.value)
        if re.fullmatch(r"[-+]?\d+", node.value)
        else loader.construct_yaml_int(node)
    )


_Loader.add_constructor("tag:yaml.org,2002:map", _construct_section)
_Loader.add_constructor("tag:yaml.org,2002:int", _construct_integer)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), list("-+0"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"),
    list("-+.0123456789"),
)


def parse_value(text: str, source: Path | str) -> Any:
    """`source` names the file or flag in errors."""
    try:
        loader = _Loader(text)
        loader.path = Path(source)
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = "".join(text.splitlines()[max(line - 2, 0) : line])
        hint = "; a no-break space stands here or just above" if "\xa0" in nearby else ""
        raise FormatError(f"{source}:{line}: not valid YAML: {error.problem}{hint}") from None
    except FormatError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise FormatError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def read_yaml(path: Path) -> Section:
    """The top-level mapping of one of our YAML files, with its version checked."""
    document = parse_value(read_text(path, MAX_BYTES), path)
    if not isinstance(document, Section):
        raise FormatError(f"{path}:1: expected `key: value` lines, such as `model: doors`")
    version = document.get("version", FORMAT_VERSION)
    if str(version) not in (str(FORMAT_VERSION), f"{FORMAT_VERSION}.0"):
        cause = (
            f"version {version!r} is unknown to this release, which reads version {FORMAT_VERSION}"
        )
        raise document.error("version", cause)
    return document
