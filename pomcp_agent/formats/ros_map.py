"""Reads a ROS map, with the rules of Nav2's map server."""

import contextlib
import difflib
import math
import numbers
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.formats.yaml_file import Section, read_yaml

MAX_CELLS = 64_000_000
FREE, OCCUPIED, UNKNOWN = 0, 100, -1
_REQUIRED = ("image", "resolution", "origin", "negate", "occupied_thresh", "free_thresh")
_MODES = ("trinary", "scale", "raw")
_IMAGE_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "GIF", "TIFF")


@dataclass(frozen=True, eq=False)
class OccupancyMap:
    """As in `nav_msgs/OccupancyGrid`: 0 free to 100 occupied, -1 unknown, the bottom row first."""

    cells: NDArray[np.int8]
    resolution: float  # metres a cell
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)  # x, y and yaw of the lower left corner

    def __post_init__(self) -> None:
        cells = np.asarray(self.cells)
        if (
            cells.dtype.kind not in "iu"
            or not -1 <= cells.min(initial=0) <= cells.max(initial=0) <= 100
        ):
            raise PomcpError("a map's cells are whole numbers: 0 free to 100 occupied, -1 unknown")
        if np.shape(self.origin) != (3,) or not np.isfinite(self.origin).all():
            raise PomcpError(f"origin must be (x, y, yaw), not {self.origin!r}")
        object.__setattr__(self, "cells", cells.astype(np.int8, copy=False))
        if self.cells.ndim != 2 or not 0 < self.cells.size <= MAX_CELLS:
            raise PomcpError(f"a map is a grid of 1 to {MAX_CELLS:,} cells, not {self.cells.shape}")
        if not 1e-4 <= self.resolution <= 100:
            raise PomcpError(f"resolution must be from 0.0001 to 100 m, not {self.resolution!r}")

    def counts(self) -> dict[str, int]:
        kinds = {"free": FREE, "occupied": OCCUPIED, "unknown": UNKNOWN}
        counts = {name: int(np.count_nonzero(self.cells == kind)) for name, kind in kinds.items()}
        return counts | {"intermediate": self.cells.size - sum(counts.values())}


def is_ros_map(document: Section) -> bool:
    return "model" not in document and bool(document.keys() & set(_REQUIRED))


def _number(document: Section, key: str, value: Any) -> float:
    if isinstance(value, str):  # Nav2 reads a number in quotes too
        with contextlib.suppress(ValueError):
            value = float(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise document.error(key, f"{key} must hold a number such as 0.05, not {value!r}")
    return float(value)


def _image_path(document: Section) -> Path:
    return document.path.parent / Path(str(document.get("image"))).expanduser()


def image_of(path: Path) -> Path:
    return _image_path(read_yaml(path.expanduser()))


def _grey_and_opacity(document: Section) -> tuple[NDArray[np.uint8], Any]:
    from PIL import Image

    path = _image_path(document)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=_IMAGE_FORMATS)
        with image:
            if image.width * image.height > MAX_CELLS:
                raise ValueError(f"{image.width} by {image.height} is over {MAX_CELLS:,} pixels")
            if image.mode.startswith("I"):  # 16 bits
                return (np.asarray(image) // 257).astype(np.uint8), True
            if image.mode == "L" and not image.has_transparency_data:
                return np.asarray(image), True
            pixels = np.asarray(image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise document.error("image", f"cannot read the image {path}: {cause}") from None
    grey = pixels[..., :3] @ np.array([306, 601, 117], np.int32) >> 10
    return grey.astype(np.uint8), pixels[..., 3] == 255


def _values_of_greys(document: Section, mode: str) -> NDArray[np.int8]:
    greys = np.arange(256)
    free, occupied = (
        np.float32(_number(document, key, document[key]))
        for key in ("free_thresh", "occupied_thresh")
    )
    for key, threshold in (("free_thresh", free), ("occupied_thresh", occupied)):
        if not 0 <= threshold <= 1:
            raise document.error(key, f"{key} must lie from 0 to 1, not {document[key]!r}")
    if (negate := str(document["negate"]).lower()) not in ("0", "1", "false", "true"):
        raise document.error("negate", f"negate must be 0 or 1, not {document['negate']!r}")
    if mode == "raw":
        return np.where(greys <= OCCUPIED, greys, UNKNOWN).astype(np.int8)
    shade = greys.astype(np.float32) / np.float32(255)
    chance = shade if negate in ("1", "true") else 1 - shade
    scaled = np.floor(100 * (chance - free) / (occupied - free or 1) + 0.5)
    between = scaled if mode == "scale" else UNKNOWN
    return np.select([chance <= free, chance >= occupied], [FREE, OCCUPIED], between).astype("i1")


def map_from(document: Section) -> OccupancyMap:
    known = (*_REQUIRED, "mode")
    for key in document.keys() - known:  # Nav2 skips other tools' keys, and so do we, but for typos
        if difflib.get_close_matches(key.lower(), set(known) - document.keys(), cutoff=0.75):
            raise document.error(key, unknown_name("map key", key, known))
    for key in _REQUIRED:
        if document.get(key) is None:
            raise document.error(key, f"a ROS map needs `{key}:`")
    if (mode := str(document.get("mode", "trinary")).lower()) not in _MODES:
        raise document.error("mode", unknown_name("mode", mode, _MODES))
    if not isinstance(document["origin"], list) or len(document["origin"]) != 3:
        raise document.error("origin", "origin must be [x, y, yaw]")
    *place, turn = document["origin"]
    # Nav2's map saver writes this for a map whose orientation was never set.
    turn = 0 if str(turn).lower() in ("nan", "-nan") else turn
    x, y, yaw = (_number(document, "origin", part) for part in (*place, turn))
    resolution = _number(document, "resolution", document["resolution"])
    values = _values_of_greys(document, mode)
    grey, opaque = _grey_and_opacity(document)
    cells = np.where(opaque | (mode == "raw"), values[grey], np.int8(UNKNOWN))[::-1]
    try:
        return OccupancyMap(np.ascontiguousarray(cells), resolution, (x, y, yaw))
    except PomcpError as error:
        raise document.error("resolution", str(error)) from None


def load_map(path: str | os.PathLike[str]) -> OccupancyMap:
    return map_from(read_yaml(Path(path).expanduser()))
