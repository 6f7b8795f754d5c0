"""Runs a plugin on random inputs, to learn what it reads. One that reads later tokens would win every comparison."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from . import PluginError
from .instance import Instance, attributes

# The middle row is watched while those on both sides of it change.
ROWS = 3
# Rows are as long as the model's, within these bounds, and shorter where all inputs would pass so many elements.
SHORTEST, LONGEST, MOST_ELEMENTS = 32, 512, 2**24
# Shares of a result's largest element. Rounding stays below the first while all shapes stay the same, and below the
# second when they change. The third is for parameters so large that they amplify it.
SAME_SHAPES, OTHER_SHAPES, AMPLIFIED = 1e-5, 1e-4, 1e-2

Results = list[list[Tensor]]


def differs(one: Tensor, other: Tensor, tolerance: float) -> bool:
    if torch.equal(one, other):
        return False
    one, other = one.nan_to_num(0, 0, 0), other.nan_to_num(0, 0, 0)
    return bool((one - other).abs().max() > tolerance * one.abs().max())


def first_difference(ones: Results, others: Results, tolerance: float, part: tuple[slice, ...] = ()) -> int | None:
    """The first sublayer or layer at which the results differ in that part."""
    for number, pair in enumerate(zip(ones, others, strict=True)):
        if any(differs(one[part], other[part], tolerance) for one, other in zip(*pair, strict=True)):
            return number
    return None


def leaves_of(tensors: Sequence[Tensor]) -> set[Tensor]:
    """The tensors to which a backward pass from these would give a gradient."""
    nodes = {tensor.grad_fn for tensor in tensors}
    waiting = list(nodes)
    while waiting:
        following = {node for node, _ in getattr(waiting.pop(), "next_functions", ())} - nodes
        nodes |= following
        waiting += following
    return {node.variable for node in nodes if node is not None and hasattr(node, "variable")}


class Trial:
    """Made-up outputs of all sublayers, or projections of all layers, and what the plugin makes of them."""

    def __init__(self, plugin: Instance, device: torch.device, longest: int = LONGEST) -> None:
        config = plugin.config
        self.plugin = plugin
        self.device = device
        self.generator = torch.Generator().manual_seed(0)
        self.unit = "sublayer" if plugin.is_stream else "layer"
        heads = (config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads)
        of_layer = [(config.hidden_size,)] * 2 if plugin.is_stream else [(count, config.head_dim) for count in heads]
        shapes = of_layer * config.num_hidden_layers
        affordable = MOST_ELEMENTS // (ROWS * sum(map(math.prod, shapes)))
        self.length: int = min(config.max_position_embeddings, longest, max(SHORTEST, affordable))
        self.sources = [self.noise((ROWS, self.length, *shape)) for shape in shapes]
        self.start = [parameter.detach().to(device, copy=True) for parameter in plugin.parameters.values()]

    def noise(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(self.device)

    def calls(self, sources: list[Tensor]) -> Iterator[tuple[int, list[Tensor]]]:
        if self.plugin.is_stream:
            streams = enumerate(itertools.accumulate(sources))
            return ((number, [stream, *sources[: number + 1]]) for number, stream in streams)
        return ((layer, sources[: 3 * (layer + 1)]) for layer in range(len(sources) // 3))

    def run(self, parameters: list[Tensor], sources: list[Tensor]) -> Results:
        return [self.plugin(number, parameters, inputs) for number, inputs in self.calls(sources)]

    def disturbed(self) -> list[Tensor]:
        """Parameters near the start, at which no gate is zero."""
        return [one + self.noise(one.shape) / math.sqrt(one.shape[-1] if one.dim() > 1 else 4) for one in self.start]

    def far_off(self, sign: int) -> list[Tensor]:
        """Parameters that also open a gate behind a ReLU or a saturated sigmoid."""
        return [sign * (1 + 4 * self.noise(one.shape).abs()) for one in self.start]

    def with_changed(self, part: tuple[slice, ...], other_rows: bool) -> list[Tensor]:
        """The sources, with other values in that part, and perhaps in the outer rows."""
        mask = torch.zeros(ROWS, self.length, dtype=torch.bool, device=self.device)
        mask[part] = True
        mask[::2] = other_rows
        # Larger, so that a maximum over tokens changes too.
        return [torch.where(mask.view(*mask.shape, *[1] * (one.dim() - 2)), 1 - 3 * one, one) for one in self.sources]

    def require_pure(self, parameters: list[Tensor]) -> None:
        """Recomputing, resuming and validation all need the same inputs to give the same results."""
        module = self.plugin.module
        self.plugin.move_to(self.device)
        held = attributes(module)
        versions = {name: value._version for name, value in held.items() if isinstance(value, Tensor)}
        with torch.random.fork_rng(devices=[]):
            state = torch.get_rng_state()
            results = self.run(parameters, self.sources)
            draws = not torch.equal(state, torch.get_rng_state())
        for name, value in attributes(module).items():
            if value is not held.get(name) or (isinstance(value, Tensor) and value._version != versions[name]):
                raise self.plugin.error(f"changes {name} in forward; it may keep nothing from one call to the next")
        backwards = [self.plugin(number, parameters, inputs) for number, inputs in [*self.calls(self.sources)][::-1]]
        if draws or first_difference(results, backwards[::-1], SAME_SHAPES) is not None:
            raise self.plugin.error(
                "gives different results for the same inputs; forward may draw no random numbers, as dropout does, "
                "and keep nothing from one call to the next"
            )

    def require_trainable(self, parameters: list[Tensor]) -> None:
        """Also runs the backward pass, here where an error in it can show its traceback."""
        weights = [parameter.clone().requires_grad_() for parameter in parameters]
        sources = [source[:1].clone().requires_grad_() for source in self.sources]
        with torch.enable_grad():
            results = [part for parts in self.run(weights, sources) for part in parts if part.requires_grad]
            leaves = leaves_of(results)
            if strays := leaves - {*weights, *sources}:
                raise self.plugin.error(
                    f"uses a tensor of shape {list(strays.pop().shape)} that would never be trained; keep parameters "
                    "as attributes, or in a torch.nn.ParameterList or ModuleList, and index them only in forward"
                )
            if weights and leaves.isdisjoint(weights):
                name = self.plugin.definition.name
                print(f"warning: no parameter of plugin '{name}' gets a gradient, so it cannot learn", file=sys.stderr)
            try:
                torch.autograd.backward(results, [torch.ones_like(result) for result in results])
            except Exception as error:
                raise self.plugin.error(f"raised {type(error).__name__} in its backward pass: {error}") from error

    def require_causal(self, parameters: list[Tensor], results: Results, tolerance: float) -> None:
        # An odd cut falls inside any chunk of an even size.
        for cut in sorted({min(cut, self.length) for cut in (1, self.length // 2 | 1, max(self.length - 1, 1))}):
            before, after = (slice(1, 2), slice(cut)), (slice(1, 2), slice(cut, None))
            changed = self.run(parameters, self.with_changed(after, other_rows=True))
            if (number := first_difference(results, changed, tolerance, before)) is None:
                continue
            changed = self.run(parameters, self.with_changed(after, other_rows=False))
            later = first_difference(results, changed, tolerance, before)
            if later is None:
                problem = f"reads other rows of the batch at {self.unit} {number}, which may hold later text"
            else:
                problem = f"reads later tokens at {self.unit} {later}, and so sees what the model is to predict"
            raise self.plugin.error(f"{problem}; a token's result may depend only on it and those before it in its row")

    def require_any_shape(self, parameters: list[Tensor], results: Results) -> None:
        """Scoring pads its rows, and the last row of a validation may be short."""
        part = (slice(1), slice((self.length + 1) // 2))
        alone = self.run(parameters, [source[part] for source in self.sources])
        if (number := first_difference(results, alone, 10 * OTHER_SHAPES, part)) is not None:
            raise self.plugin.error(f"depends on the number or the length of the rows at {self.unit} {number}")

    def reads_earlier_tokens(self, parameters: list[Tensor], results: Results, tolerance: float) -> bool:
        """Or a token's position: whether it gives anything else when each token comes alone, as under a KV cache."""
        try:
            alone = self.run(parameters, [source.flatten(0, 1).unsqueeze(1) for source in self.sources])
        except PluginError:
            return True
        joined = [[part.reshape(ROWS, self.length, *part.shape[2:]) for part in parts] for parts in alone]
        return self.length == 1 or first_difference(results, joined, max(tolerance, OTHER_SHAPES)) is not None


@torch.no_grad()
def check(plugin: Instance, device: torch.device) -> bool:
    """Raises if the plugin would make a comparison false. Otherwise says whether it reads earlier tokens."""
    trial = Trial(plugin, device)
    near = trial.disturbed()
    trial.require_pure(near)
    trial.require_trainable(near)
    settings = [(near, SAME_SHAPES)]
    if plugin.parameters:
        settings += [(trial.start, SAME_SHAPES), (trial.far_off(1), AMPLIFIED), (trial.far_off(-1), AMPLIFIED)]
    reads_earlier = False
    for parameters, tolerance in settings:
        results = trial.run(parameters, trial.sources)
        trial.require_causal(parameters, results, tolerance)
        if parameters is near:
            trial.require_any_shape(parameters, results)
        reads_earlier = reads_earlier or trial.reads_earlier_tokens(parameters, results, tolerance)
    return reads_earlier


@torch.no_grad()
def effect_at_start(plugin: Instance) -> str:
    """What it does to a trained model: "none", "rescales" what a norm reads, or "changes" it."""
    trial = Trial(plugin, torch.device("cpu"), SHORTEST)
    results = trial.run(trial.start, trial.sources)
    plain = [inputs[:1] if plugin.is_stream else inputs[-3:] for _, inputs in trial.calls(trial.sources)]
    if first_difference(plain, results, SAME_SHAPES) is None:
        return "none"
    directions = ([[torch.nn.functional.normalize(parts[0], dim=-1)] for parts in one] for one in (plain, results))
    rescales = plugin.is_stream and first_difference(next(directions), next(directions), SAME_SHAPES) is None
    return "rescales" if rescales else "changes"
