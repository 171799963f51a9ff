import csv
import hashlib

import numpy as np
import pytest
from corpus import DATA
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pomcp_agent as pa

TABLE = DATA / "maps.tsv"
MAPS = list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if DATA.exists() else []
YAML = "image: m.png\nresolution: 5e-2\norigin: [1, 2, 0]\nnegate: 0\n"
YAML += "occupied_thresh: 0.65\nfree_thresh: 0.196\n"


@pytest.fixture
def read(tmp_path):
    def read_map(pixels, text=YAML, dtype=np.uint8):
        Image.fromarray(np.array(pixels, dtype)).save(tmp_path / "m.png")
        (tmp_path / "my map.YAML").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return pa.load_map(tmp_path / "my map.YAML")

    return read_map


@pytest.mark.parametrize("row", MAPS, ids=lambda row: row["folder"])
def test_public_maps_match_nav2_cell_for_cell(row):
    grid = pa.load_map(path := next((DATA / "maps" / row["folder"]).glob("*.yaml")))
    assert hashlib.sha256(grid.cells.tobytes()).hexdigest()[:16] == row["grid_sha256_16"]
    assert grid.counts() == {name: int(row[name]) for name in grid.counts()}
    assert grid.origin[2] == float(row["yaw"])
    assert pa.load(path).grid.counts() == grid.counts()


def test_modes_alpha_depth_and_the_order_of_rows(read):
    assert read([[0, 205], [254, 128]]).cells.tolist() == [[0, -1], [100, -1]]
    assert read([[128, 0]], YAML + "mode: Scale").cells.tolist() == [[67, 100]]
    assert read([[0]], YAML.replace("5e-2", '"0.05"') + "frame_id: map").resolution == 0.05
    assert read([[7, 101]], YAML + "mode: raw").cells.tolist() == [[7, -1]]
    assert read([[[255] * 4, [255, 255, 255, 254]]]).cells.tolist() == [[0, -1]]
    assert read([[65535, 300]], dtype=np.uint16).cells.tolist() == [[0, 100]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("m.png", "gone.png", ":1: cannot read the image .*gone.png"),
        ("5e-2", "0,05", ":2: resolution must hold a number"),
        ("5e-2", "0", ":2: resolution must be"),
        (", 0]", "]", ":3: origin must be"),
        ("negate: 0\n", "", "needs `negate:`"),
        ("origin: ", "origin:\xa0", "no-break space"),
        ("negate", "negat", ":4: .*did you mean 'negate'"),
    ],
)
def test_mistakes_name_the_line(read, old, new, message):
    with pytest.raises(pa.FormatError, match=message):
        read([[0]], YAML.replace(old, new))


def test_a_huge_image_is_refused_from_its_header(write):
    write("m.png", "P5 9000 9000 255\n")
    with pytest.raises(pa.FormatError, match="over 64,000,000 pixels"):
        pa.load_map(write("m.yaml", YAML))


@given(st.data())
def test_a_damaged_image_loads_or_gives_a_format_error(read, tmp_path, data):
    read(np.arange(60).reshape(6, 10))
    content = bytearray((tmp_path / "m.png").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (tmp_path / "m.png").write_bytes(content[: data.draw(st.sampled_from([None, 30, 60]))])
    try:
        assert pa.load_map(tmp_path / "my map.YAML").cells.size
    except pa.FormatError as error:
        assert "m.png" in str(error)


def test_a_map_is_a_world(read, pomcp, write):
    read(np.full((60, 80), 254))
    assert '"free": 4800' in pomcp("info", "my map.YAML", "--json").stdout
    world = pa.load(write("sub/w.yaml", "model: ../my map.YAML\nparams: {goal: [3, 3.5]}"))
    assert world.goals.tolist() == [[3, 3.5]]
    assert "in a wall" in pomcp("run", "my map.YAML", "-p", "goal=[9, 9]").stderr
