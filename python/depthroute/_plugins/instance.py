"""A plugin's module, built for one model and called with the engine's weights."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import PluginError
from .definition import Definition, StreamPathway

ATTENTION_PARTS = ("queries", "keys", "values")


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the generators that a constructor may draw from, and leaves them as they were."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def is_trained(parameter: Tensor | None) -> bool:
    return parameter is not None and parameter.requires_grad and parameter.numel() > 0


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in module.named_parameters() if is_trained(parameter)}


def attributes(module: nn.Module) -> dict[str, Any]:
    """All that the module and its children hold, but for the parameters that are trained."""
    found = {}
    for prefix, child in module.named_modules():
        fixed = {name: parameter for name, parameter in child._parameters.items() if not is_trained(parameter)}
        for name, value in (vars(child) | child._buffers | fixed).items():
            found[f"{prefix}.{name}".removeprefix(".")] = value
    return found


def is_same_constant(one: object, other: object) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        # One that takes a gradient is a stray parameter, which the checks report as that.
        return one.requires_grad or torch.equal(one.nan_to_num(), other.nan_to_num())
    return not isinstance(one, int | float) or repr(one) == repr(other)


class Instance:
    """The engine owns the trained parameters. All else in the module is a constant, which no file stores."""

    def __init__(self, definition: Definition, options: dict[str, str], config: dict[str, Any]) -> None:
        self.definition = definition
        self.arguments = definition.arguments(options)
        self.config = SimpleNamespace(**config)
        self.is_stream = issubclass(definition.module, StreamPathway)
        self.module = self.build(seed=0)
        self.parameters = trained_parameters(self.module)
        self.device = torch.device("cpu")
        self.last_start: dict[int, list[Tensor]] = {}
        # Each place that holds a parameter, with its index. A tied one has several.
        indices = {parameter: index for index, parameter in enumerate(self.parameters.values())}
        self.places = [
            (child._parameters, name, indices[parameter])
            for child in self.module.modules()
            for name, parameter in child._parameters.items()
            if parameter is not None and is_trained(parameter)
        ]
        self.require_storable()

    def error(self, problem: str) -> PluginError:
        return PluginError(f"plugin '{self.definition.name}' {problem}")

    def build(self, seed: int) -> nn.Module:
        try:
            with seeded(seed), torch.enable_grad():
                module = self.definition.module(SimpleNamespace(**vars(self.config)), **self.arguments)
        except (Exception, SystemExit) as error:
            raise self.error(f"raised {type(error).__name__} in its constructor: {error}") from error
        if "_parameters" not in vars(module):
            raise self.error("must call super().__init__() in its constructor")
        return module

    def require_storable(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.dtype != torch.float32:
                raise self.error(f"has its parameter {name} in {parameter.dtype}; parameters must be float32")
        for (name, parameter), again in zip(self.parameters.items(), self.start(seed=0), strict=True):
            if not torch.equal(parameter.detach().nan_to_num(), again.nan_to_num().to(parameter.device)):
                raise self.error(f"starts {name} differently under the same seed; draw it with torch's own generator")
        others = attributes(self.build(seed=1))
        for name, value in attributes(self.module).items():
            if not is_same_constant(value, others.get(name)):
                raise self.error(
                    f"draws {name} at random, but a model stores only trained parameters; "
                    "make it one, or draw it from a torch.Generator with a seed of your own"
                )

    def start(self, seed: int) -> list[Tensor]:
        if seed not in self.last_start:
            self.last_start = {seed: [one.detach().cpu() for one in trained_parameters(self.build(seed)).values()]}
        return self.last_start[seed]

    def move_to(self, device: torch.device) -> None:
        if self.device != device:
            self.device = device
            self.module.to(device)

    def place(self, parameters: Sequence[Tensor]) -> None:
        # torch.func.functional_call does the same, in more time than a small pathway's arithmetic takes.
        for holder, name, index in self.places:
            holder[name] = parameters[index]  # type: ignore[assignment]

    def __call__(self, number: int, parameters: Sequence[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        """`inputs` are the stream and the outputs, or the queries, keys and values of one layer after another."""
        self.move_to(inputs[0].device)
        where = f"at {'sublayer' if self.is_stream else 'layer'} {number}"
        arguments = (inputs[0], inputs[1:]) if self.is_stream else (inputs[0::3], inputs[1::3], inputs[2::3])
        lent = [*inputs, *parameters]
        versions = [tensor._version for tensor in lent]
        self.place(parameters)
        try:
            result = self.module(number, *arguments)
        except (Exception, SystemExit) as error:
            raise self.error(f"raised {type(error).__name__} {where}: {error}") from error
        finally:
            self.place(list(self.parameters.values()))
        if versions != [tensor._version for tensor in lent]:
            raise self.error(f"changes an input or a parameter in place {where}; write x = x + y, and not x += y")
        return self.checked(result, inputs, where)

    def checked(self, result: object, inputs: list[Tensor], where: str) -> list[Tensor]:
        if self.is_stream:
            expected = [("its result", result, inputs[0], "rows, length, width")]
        elif isinstance(result, tuple | list) and len(result) == len(ATTENTION_PARTS):
            axes = [f"rows, length, {heads}, head width" for heads in ("heads", "KV heads", "KV heads")]
            expected = list(zip([f"its {part}" for part in ATTENTION_PARTS], result, inputs[-3:], axes, strict=True))
        else:
            raise self.error(f"must return three tensors {where}: the queries, keys and values to attend with")
        results = []
        for what, tensor, like, names in expected:
            if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
                found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
                raise self.error(f"gives {found} as {what} {where}, and not a floating-point tensor")
            if tensor.shape != like.shape:
                raise self.error(
                    f"gives {what} the shape {list(tensor.shape)} {where}, and not [{names}] = {list(like.shape)}"
                )
            results.append(tensor.to(like.device, torch.float32))
        return results

    def by_document(
        self, number: int, parameters: Sequence[Tensor], inputs: list[Tensor], starts: Tensor
    ) -> list[Tensor]:
        """Each document as a row of its own, so that none can read another."""
        rows, length = inputs[0].shape[:2]
        edges = [sorted({0, *row, length}) for row in starts.tolist()]
        lengths = [end - begin for row in edges for begin, end in itertools.pairwise(row)]
        pieces = [tensor.flatten(0, 1).unsqueeze(0).split(lengths, 1) for tensor in inputs]  # type: ignore[no-untyped-call]
        results = [self(number, parameters, list(document)) for document in zip(*pieces, strict=True)]
        return [torch.cat(parts, 1).squeeze(0).unflatten(0, (rows, length)) for parts in zip(*results, strict=True)]  # type: ignore[no-untyped-call]
