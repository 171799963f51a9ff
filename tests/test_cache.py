import os
import subprocess
import sys

import numba
import pytest
import scipy
from truth import random_model

from pomcp_agent.guides import presolve
from pomcp_agent.native import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POMCP_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_the_entry_used_longest_ago_is_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    for age, key in enumerate(("first", "second")):
        cache.save(key, key)
        os.utime(cache._path(key), (age, age))
    cache.load("first")
    cache.save("third", "third")
    assert [cache.load(key) for key in ("first", "second", "third")] == ["first", None, "third"]


@pytest.mark.parametrize(("owner", "name"), [(numba.config, "OPT"), (scipy, "__version__")])
def test_another_setting_or_library_misses(folder, monkeypatch, owner, name):
    cache.save("key", 1)
    assert cache.load("key") == 1
    monkeypatch.setattr(owner, name, "0")
    assert cache.load("key") is None


def test_a_digest_follows_imports_and_nothing_else(monkeypatch):
    digest_of = cache._file_digest

    def digest(edited):
        monkeypatch.setattr(
            cache, "_file_digest", lambda path: b"" if path.match(edited) else digest_of(path)
        )
        return cache.source_digest.__wrapped__(presolve.__name__)

    assert digest("native/simd.py") != digest("nothing") == digest("cli/main.py")


def test_a_presolve_that_the_clock_cut_short_is_not_kept(monkeypatch):
    model, saved = random_model(5)[0], []
    presolve.load_kernels("sarsop")
    load = cache.load
    monkeypatch.setattr(cache, "load", lambda key: None if "presolve " in key else load(key))
    monkeypatch.setattr(cache, "save", lambda key, value: saved.append(key.split()[0]))
    monkeypatch.setattr(presolve, "_SOLVING_NS", 0)
    presolve.presolve(model, timed=True)
    assert "presolve" not in saved
    presolve.presolve(model, timed=False)
    assert "presolve" in saved


def test_a_disabled_compiler_is_named_as_the_cause():
    command = [sys.executable, "-m", "pomcp_agent", "run", "tiger"]
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    finished = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert "NUMBA_DISABLE_JIT is set" in finished.stderr
    assert "Traceback" not in finished.stderr
