"""A robot that wakes up lost in a building whose offices look alike, or on your own ROS map."""

import os
from dataclasses import dataclass
from pathlib import Path

import pomcp_agent as pa

OFFICES = Path(__file__).with_name("offices.yaml")


@dataclass(frozen=True, eq=False)
class Localization(pa.MapWorld):
    map: pa.OccupancyMap | str | os.PathLike[str] = OFFICES
