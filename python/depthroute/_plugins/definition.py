"""What a plugin's author sees: the two base classes, and the decorator that gives a pathway its name."""

import inspect
import re
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .. import _library
from . import source

NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
# Anything else would be taken for the syntax of a variant's name.
WORD = re.compile(r"[^\s,+@]+")
READERS: dict[str, Callable[[str], object]] = {
    "bool": lambda text: text == "true",
    "int": int,
    "float": float,
    "str": str,
    "Literal": str,
}


class Pathway(nn.Module):
    def __init__(self, config: SimpleNamespace | None = None) -> None:
        super().__init__()


class StreamPathway(Pathway):
    """Decides what each sublayer reads."""

    def forward(self, sublayer: int, stream: Tensor, outputs: list[Tensor]) -> Tensor:
        """Gives what the sublayer's norm reads.

        Sublayers count from 0. `outputs` holds the embedding and each earlier sublayer's output, and `stream` is their
        sum. All are float32 [rows, length, width].
        """
        raise NotImplementedError(f"{type(self).__name__} needs forward(self, sublayer, stream, outputs)")


class AttentionPathway(Pathway):
    """Decides what attention mixes."""

    def forward(
        self, layer: int, queries: list[Tensor], keys: list[Tensor], values: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the queries, keys and values to attend with.

        Layers count from 0. Each list holds what the layers up to this one projected, after QK-norm and RoPE, as
        float32 [rows, length, heads or KV heads, head width].
        """
        raise NotImplementedError(f"{type(self).__name__} needs forward(self, layer, queries, keys, values)")


@dataclass(frozen=True)
class Option:
    keyword: str
    kind: str  # a key of READERS
    default: str
    choices: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.keyword.replace("_", "-")


@dataclass(frozen=True)
class Definition:
    name: str
    module: type[Pathway]
    options: list[Option]
    file: dict[str, str] | None  # what is recorded of it

    def arguments(self, options: dict[str, str]) -> dict[str, object]:
        return {option.keyword: READERS[option.kind](options[option.name]) for option in self.options}

    def source(self) -> dict[str, str]:
        # Not before a command runs, since a notebook's helpers may change after the class is defined.
        return self.file or {"sha256": source.hash_of_class(self.module)}

    def json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "summary": (self.module.__doc__ or "a plugin").strip().partition("\n")[0],
            "sort": "stream" if issubclass(self.module, StreamPathway) else "attention",
            "options": [vars(option) | {"name": option.name} for option in self.options],
            "source": self.source(),
        }


# Every pathway that this process has defined. Running a notebook's cell again replaces one.
defined: dict[str, Definition] = {}


def read_option(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Option:
    name, default, hint = parameter.name, parameter.default, parameter.annotation
    if default is parameter.empty:
        raise TypeError(f"the option '{name}' needs a default")
    hint = eval(hint, namespace) if isinstance(hint, str) else hint  # as under `from __future__ import annotations`
    hint = type(default) if hint is parameter.empty else hint
    choices = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()
    if hint not in (bool, int, float, str) and not (choices and all(isinstance(choice, str) for choice in choices)):
        raise TypeError(f"the option '{name}' must be a bool, an int, a float, a str or a Literal of strings")
    text = str(default).lower() if isinstance(default, bool) else str(default)
    if hint is str or choices:
        for word in (default, *choices):
            if not (isinstance(word, str) and WORD.fullmatch(word)):
                raise ValueError(f"the option '{name}' takes a word without spaces, commas, + or @, not {word!r}")
    return Option(name, "Literal" if choices else hint.__name__, text, choices)


def read_options(module: type[Pathway]) -> list[Option]:
    _, *parameters = inspect.signature(module.__init__).parameters.values()
    if not parameters:
        raise TypeError(f"{module.__name__}.__init__ must take the model's config: __init__(self, config)")
    named = [one for one in parameters[1:] if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return [read_option(one, inspect.unwrap(module.__init__).__globals__) for one in named]


PathwayClass = TypeVar("PathwayClass", bound=type[Pathway])


def pathway(name: str) -> Callable[[PathwayClass], PathwayClass]:
    """Makes a StreamPathway or an AttentionPathway a variant of this name.

    The constructor takes the model's config, and then the variant's options, each with a default.
    """
    if not isinstance(name, str):
        raise TypeError('a pathway needs a name, as in @depthroute.pathway("my-idea")')
    if not NAME.fullmatch(name):
        raise ValueError(f"a pathway's name is a letter, then letters, digits, - and _; not {name!r}")
    _library.load()
    if name in torch.ops.depthroute._built_in_names():
        raise ValueError(f"'{name}' is the name of a built-in variant; choose another, such as 'my-{name}'")

    def define(module: PathwayClass) -> PathwayClass:
        if not (isinstance(module, type) and issubclass(module, StreamPathway | AttentionPathway)):
            raise TypeError(f"'{name}' must be a subclass of depthroute.StreamPathway or depthroute.AttentionPathway")
        file = source.file_of(sys.modules.get(module.__module__))
        definition = Definition(name, module, read_options(module), file)
        earlier = defined.get(name)
        if earlier and source.is_plugin_file(module.__module__):
            is_same = earlier.file == file and earlier.module.__qualname__ == module.__qualname__
            if not is_same:
                where = earlier.file["path"] if earlier.file else "this process"
                raise ValueError(f"'{name}' is already the name of {earlier.module.__name__} in {where}")
        defined[name] = definition
        return module

    return define
