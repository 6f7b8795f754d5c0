"""What a plugin may do, and what it is refused for. These need no model."""

import random
import subprocess
import sys
import textwrap
from typing import Literal

import pytest
import torch

import depthroute
from depthroute._plugins import PluginError, checks, source
from depthroute._plugins.definition import defined
from depthroute._plugins.host import hosting
from depthroute._plugins.instance import Instance

CPU = torch.device("cpu")
CONFIG = {
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "max_position_embeddings": 24,
}


@pytest.fixture(autouse=True)
def forget_pathways():
    with hosting():
        yield


def plugin(forward, setup=lambda self: None, base=depthroute.StreamPathway):
    """With a gate that starts at zero, and so hides whatever it multiplies."""

    def construct(self, config):
        base.__init__(self)
        self.gate = torch.nn.Parameter(torch.zeros(()))
        setup(self)

    depthroute.pathway("idea")(type("Idea", (base,), {"__init__": construct, "forward": forward}))
    return Instance(defined["idea"], {}, CONFIG)


def gated(term, gate=lambda value: value, setup=lambda self: None):
    return plugin(lambda self, sublayer, stream, outputs: stream + gate(self.gate) * term(self, outputs[-1]), setup)


def shifted(x):
    return torch.nn.functional.pad(x, (0, 0, 1, 0))[:, :-1]


def causal_convolution(x):
    length = x.shape[1]
    kernel = torch.fft.rfft(0.5 ** torch.arange(length), 2 * length)
    return torch.fft.irfft(torch.fft.rfft(x, 2 * length, dim=1) * kernel[:, None], dim=1)[:, :length]


def chunk_means(x):
    chunk = torch.arange(x.shape[1]) // 4
    return (chunk[:, None] == chunk).float() @ x


@pytest.mark.parametrize(
    ("term", "reads_earlier"),
    [
        (lambda x: x, False),
        (lambda x: x.softmax(-1), False),
        (shifted, True),
        (lambda x: x.cumsum(1), True),
        (lambda x: x[:, :1], True),
        (lambda x: torch.arange(x.shape[1])[:, None], True),
        (causal_convolution, True),
    ],
)
def test_causal_pathways_pass_and_say_whether_a_cache_would_do(term, reads_earlier):
    assert checks.check(gated(lambda self, x: term(x)), CPU) == reads_earlier


@pytest.mark.parametrize(
    ("term", "problem"),
    [
        (lambda x: x.roll(-1, 1), "reads later tokens at sublayer 0"),
        (lambda x: x.roll(1, 1), "reads later tokens"),
        (lambda x: x.mean(1, keepdim=True), "reads later tokens"),
        (lambda x: x / x.abs().max(), "reads later tokens"),
        (chunk_means, "reads later tokens"),
        (lambda x: x.mean(0), "reads other rows"),
        (lambda x: shifted(x.flatten(0, 1)[None]).view_as(x), "reads other rows"),
        (lambda x: x / x.shape[1], "depends on the number or the length of the rows"),
        (lambda x: torch.nn.functional.dropout(x, 0.1), "may draw no random numbers"),
        (lambda x: x * random.random(), "may draw no random numbers"),
        (lambda x: x.mul_(2), "changes an input or a parameter in place at sublayer 0"),
    ],
)
def test_a_zero_gate_hides_nothing(term, problem):
    with pytest.raises(PluginError, match=problem):
        checks.check(gated(lambda self, x: term(x)), CPU)


@pytest.mark.parametrize("gate", [torch.relu, lambda g: torch.relu(-g), lambda g: torch.relu(g - 1)])
def test_a_gate_that_is_shut_on_one_side_hides_nothing(gate):
    with pytest.raises(PluginError, match="reads later tokens"):
        checks.check(gated(lambda self, x: x.roll(-1, 1), gate), CPU)


def test_a_leak_is_found_in_the_last_layers_values():
    def forward(self, layer, queries, keys, values):
        return queries[-1], keys[-1], values[-1] + layer * self.gate * values[0].flip(1)

    with pytest.raises(PluginError, match="reads later tokens at layer 1"):
        checks.check(plugin(forward, base=depthroute.AttentionPathway), CPU)


@pytest.mark.parametrize(
    ("setup", "term", "problem"),
    [
        (lambda self: setattr(self, "calls", 0), lambda self, x: setattr(self, "calls", self.calls + 1) or x, "calls"),
        (lambda self: self.register_buffer("mean", torch.zeros(())), lambda self, x: x * self.mean.add_(1), "mean"),
        (lambda self: setattr(self, "seen", []), lambda self, x: self.seen.append(x) or sum(self.seen), "keep nothing"),
        (lambda self: self.register_buffer("basis", torch.randn(16)), lambda self, x: x, "draws basis at random"),
        (
            lambda self: setattr(self, "plain_list", [torch.nn.Parameter(torch.ones(16))]),
            lambda self, x: x * self.plain_list[0],
            r"shape \[16\] that would never be trained",
        ),
        (lambda self: setattr(self, "view", self.gate[None]), lambda self, x: x * self.view, "never be trained"),
        (lambda self: self.double(), lambda self, x: x, "must be float32"),
    ],
)
def test_state_that_the_engine_would_lose_is_refused(setup, term, problem):
    with pytest.raises(PluginError, match=problem):
        checks.check(gated(term, setup=setup), CPU)


@pytest.mark.parametrize(
    ("base", "forward", "problem"),
    [
        ("Stream", lambda _, n, stream, outputs: stream[0], r"\[24, 16\] .*\[rows, length, width\] = \[3, 24, 16\]"),
        ("Stream", lambda _, n, stream, outputs: None, "gives NoneType as its result at sublayer 0"),
        ("Attention", lambda _, n, q, k, v: v[-1], "must return three tensors at layer 0"),
        ("Attention", lambda _, n, q, k, v: (q, k, v), "gives list as its queries"),
        ("Attention", lambda _, n, q, k, v: (q[-1], k[-1], q[-1]), r"its values the shape \[3, 24, 4, 4\]"),
    ],
)
def test_a_wrong_result_is_named(base, forward, problem):
    with pytest.raises(PluginError, match=problem):
        checks.check(plugin(forward, base=getattr(depthroute, f"{base}Pathway")), CPU)


def test_parameters_that_cannot_learn_get_a_warning(capsys):
    checks.check(gated(lambda self, x: x), CPU)
    assert not capsys.readouterr().err
    checks.check(gated(lambda self, x: x, gate=torch.detach), CPU)
    assert "cannot learn" in capsys.readouterr().err


def test_a_start_follows_the_seed_and_leaves_the_generator_alone():
    state = torch.get_rng_state()
    instance = gated(lambda self, x: self.mix(x), setup=lambda self: setattr(self, "mix", torch.nn.Linear(16, 16)))
    first, second, again = (instance.start(seed)[1] for seed in (1, 2, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("forward", "effect"),
    [
        (lambda self, n, stream, outputs: stream + self.gate * outputs[0], "none"),
        (lambda self, n, stream, outputs: stream + torch.stack(outputs).mean(0), "rescales"),
        (lambda self, n, stream, outputs: stream + outputs[0], "changes"),
    ],
)
def test_the_effect_on_a_trained_model_is_measured(forward, effect):
    assert checks.effect_at_start(plugin(forward)) == effect


def test_options_come_from_the_constructor():
    @depthroute.pathway("idea")
    class Idea(depthroute.StreamPathway):
        def __init__(self, config, init_scale: "float" = 1, taps=2, *, on=False, form: Literal["a", "b"] = "a", **_):
            super().__init__()

    options = {option["name"]: (option["kind"], option["default"]) for option in defined["idea"].json()["options"]}
    assert options == {
        "init-scale": ("float", "1"),
        "taps": ("int", "2"),
        "on": ("bool", "false"),
        "form": ("Literal", "a"),
    }
    arguments = defined["idea"].arguments({"init-scale": "2", "taps": "3", "on": "true", "form": "b"})
    assert repr(arguments) == "{'init_scale': 2.0, 'taps': 3, 'on': True, 'form': 'b'}"


@pytest.mark.parametrize(
    ("name", "constructor", "problem"),
    [
        ("delta", lambda self, config: None, "built-in"),
        ("baseline", lambda self, config: None, "built-in"),
        ("a+b", lambda self, config: None, "a pathway's name"),
        ("idea", lambda self: None, "must take the model's config"),
        ("idea", lambda self, config, rank: None, "'rank' needs a default"),
        ("idea", lambda self, config, rank=None: None, "'rank' must be a bool"),
        ("idea", lambda self, config, form="a,b": None, "'form' takes a word"),
    ],
)
def test_a_bad_definition_is_refused_at_once(name, constructor, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        depthroute.pathway(name)(type("Idea", (depthroute.StreamPathway,), {"__init__": constructor}))


CELL = """
import torch, depthroute
class Settings: pass
settings = Settings()
settings.itself, settings.shift = settings, 1
SCALE = 2
@torch.no_grad()
def helper(x):
    return x * SCALE + settings.shift if "a" in {"a", "b", "c"} else x
class Idea(depthroute.StreamPathway):
    def __init__(self, config, start=0.5):
        super().__init__()
    def forward(self, sublayer, stream, outputs):
        return stream + sum(helper(x) for x in outputs)
"""


def hash_of(cell):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return source.hash_of_class(namespace["Idea"])


def test_a_notebooks_hash_follows_what_the_class_does():
    edits = [("SCALE = 2", "SCALE = 3"), ("x * SCALE", "x / SCALE"), ("0.5", "0.25"), ("settings, 1", "settings, 2")]
    assert len({hash_of(CELL), *(hash_of(CELL.replace(*edit)) for edit in edits)}) == 1 + len(edits)
    assert hash_of(f"# a comment\nunrelated = 1\n{CELL}") == hash_of(CELL)


@pytest.mark.slow
def test_a_notebooks_hash_is_the_same_in_another_process():
    script = CELL + textwrap.dedent("""
        from depthroute._plugins.source import hash_of_class
        print(hash_of_class(Idea))
    """)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == hash_of(CELL)


def test_importing_the_package_leaves_torch_out():
    script = "import sys, depthroute; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
