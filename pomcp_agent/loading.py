"""Turns a name or a file into a model."""

import functools
import importlib
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pomcp_agent.errors import FormatError, ModelError, PomcpError, unknown_name
from pomcp_agent.formats.pomdp import read_pomdp
from pomcp_agent.formats.pomdpx import read_pomdpx
from pomcp_agent.formats.python_file import load_attribute
from pomcp_agent.formats.ros_map import is_ros_map, map_from
from pomcp_agent.formats.xml_file import starts_like_xml
from pomcp_agent.formats.yaml_file import Section, read_yaml
from pomcp_agent.model.compile.diagnosis import blame
from pomcp_agent.model.contract import Model

# Each bundled model's module and the class or function in it. A world of the same name with a
# YAML file beside the module takes its parameters from there.
_MODELS = {
    "battleship": ("battleship", "Battleship"),
    "doors": ("doors", "Doors"),
    "doors-small": ("doors", "Doors"),
    "lasertag": ("lasertag", "LaserTag"),
    "lightdark": ("lightdark", "LightDark"),
    "localization": ("localization", "Localization"),
    "objectsearch": ("objectsearch", "ObjectSearch"),
    "plant": ("plant", "plant"),
    "pocman": ("pocman", "Pocman"),
    "rocksample": ("rocksample", "RockSample"),
    "subhunt": ("subhunt", "SubHunt"),
    "tag": ("tag", "tag"),
    "tiger": ("tiger", "tiger"),
    "vdptag": ("vdptag", "VdpTag"),
}
WORLDS = tuple(_MODELS)
YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_IN_FILE = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)


def load(world: str | os.PathLike[str], /, **params: Any) -> Model:
    """A bundled name, a world or ROS map `.yaml`, a `.pomdp` or POMDPX file, or `"file.py:Class"`.

    `params` go to the model, and override those in a world file.
    """
    return _resolve(os.fspath(world), params, Path())


def _resolve(
    world: str, params: dict[str, Any], folder: Path, source: Section | None = None
) -> Model:
    """`folder` anchors relative paths. `source` is where in a file the parameters were written."""
    path = folder / Path(world).expanduser()
    if world not in _MODELS and path.suffix.lower() in YAML_SUFFIXES:
        return from_world_file(read_yaml(path), params)
    factory, defaults = _find_factory(world, folder)
    return _build(world, factory, defaults | params, source)


def from_world_file(document: Section, overrides: dict[str, Any]) -> Model:
    if is_ros_map(document):
        try:
            return _resolve("localization", {"map": map_from(document)} | overrides, Path())
        except ModelError as error:
            raise ModelError(f"{document.path}: {error}") from None
    document.allow("key", ("model", "params", "version"))
    model = document.get("model")
    if not isinstance(model, str) or (
        Path(model).suffix.lower() in YAML_SUFFIXES
        and not is_ros_map(read_yaml(document.path.parent / Path(model).expanduser()))
    ):
        raise document.error(
            "model", "`model:` must give a bundled name, file.py:Class, a ROS map or a .pomdp file"
        )
    return from_document(document, "model", overrides)


def from_document(document: Section, key: str, overrides: dict[str, Any]) -> Model:
    """The world that a file names under `key`, with its `params`. Errors gain the file's line."""
    params = document.section("params")
    if isinstance(params.get("map"), str):
        params["map"] = document.path.parent / Path(params["map"]).expanduser()
    try:
        return _resolve(document[key], params | overrides, document.path.parent, params)
    except FormatError:
        raise
    except PomcpError as error:
        named = [name for name in params if re.search(rf"\b{re.escape(name)}\b", str(error))]
        raise (
            params.error(named[0], str(error)) if named else document.error(key, str(error))
        ) from error


def _find_factory(world: str, folder: Path) -> tuple[Callable[..., Any], dict[str, Any]]:
    if world in _MODELS:
        module, name = _MODELS[world]
        factory = getattr(importlib.import_module(f"pomcp_agent.worlds.{module}"), name)
        saved = Path(inspect.getfile(factory)).with_name(f"{world}.yaml")
        return factory, read_yaml(saved).section("params") if saved.exists() else {}
    if found := _CLASS_IN_FILE.fullmatch(world):
        return load_attribute(folder / Path(found[1]).expanduser(), found[2]), {}
    path = folder / Path(world).expanduser()
    if path.suffix.lower() == ".py":
        raise PomcpError(f"{world}: name the class too, as in {world}:MyModel")
    if path.suffix.lower() in (".pomdp", ".pomdpx", ".mdp") or path.is_file():
        return functools.partial(read_pomdpx if starts_like_xml(path) else read_pomdp, path), {}
    if path.suffix or len(Path(world).parts) > 1:
        raise PomcpError(f"{path}: no such file")
    raise PomcpError(unknown_name("world", world, WORLDS))


def _build(
    world: str, factory: Callable[..., Any], params: dict[str, Any], source: Section | None
) -> Model:
    accepted = inspect.signature(factory).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted.values()):
        if source is not None:
            source.allow("parameter", accepted)
        for name in params.keys() - accepted.keys():
            raise PomcpError(f"{world}: {unknown_name('parameter', name, accepted)}")
    for name in params.keys() & accepted.keys():
        _check_kind(name, params[name], accepted[name].default)
    with blame(world):
        model = factory(**params)
    if not isinstance(model, Model):
        raise ModelError(f"{world} is not a subclass of pomcp_agent.Model")
    return model


def _check_kind(name: str, value: Any, default: Any) -> None:
    """Catch `0,85` and the like, which YAML reads as text."""
    if isinstance(default, int | float) and (value is None or isinstance(value, str | list | dict)):
        kind = "true or false" if isinstance(default, bool) else "a number"
        raise ModelError(f"{name} must be {kind}, such as {default!r}, not {value!r}")
