"""Runs each page's examples in order, in an empty folder.

`python` blocks share one namespace. A block whose info line has `title="name"` is saved as that
file. In `sh` blocks, the lines that start with `pomcp` are run.
"""

import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
RUNNABLE = [page for page in PAGES if re.search(r"^```python|^pomcp ", page.read_text(), re.M)]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, write, pomcp):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "launch", tmp_path / "launch")
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, name, text in BLOCK.findall(page.read_text()):
        if name:
            write(name, text)
        if language == "python":
            exec(compile(text, name or page.name, "exec"), vars(module))
        for line in re.findall(r"^pomcp (.*)", text, re.MULTILINE) if language == "sh" else ():
            arguments = shlex.split(line, comments=True)
            short = ["--episodes", 1, "--max-steps", 5] if arguments[0] == "run" else []
            finished = pomcp(*arguments, *short)
            assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
