"""Public model files and their solved values. Tests that need them skip when they are absent."""

import csv
import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("POMCP_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_TABLE = DATA / "models.tsv"
ROWS = (
    list(csv.DictReader(_TABLE.read_text().splitlines(), delimiter="\t")) if DATA.exists() else []
)


def model_file(name):
    if not ROWS:
        pytest.skip("the public model files are absent")
    return DATA / "models" / name


def for_each_file(condition):
    rows = [pytest.param(row, id=row["file"]) for row in ROWS if condition(row)]
    return pytest.mark.parametrize("row", rows)
