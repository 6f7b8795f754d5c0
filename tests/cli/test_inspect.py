"""`inspect`: each diagnostic against transformers, or against a model whose answer is known."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cosine_similarity
from transformers import AutoModelForCausalLM

LENGTH, ROWS, LAYERS = 16, 3, 5
TOKENS = [(7 * index * index + 3) % 61 for index in range(LENGTH * ROWS + 1)]
INPUTS, TARGETS = (torch.tensor(part).view(ROWS, LENGTH) for part in (TOKENS[:-1], TOKENS[1:]))


def near(expected):
    return pytest.approx(expected, abs=2e-4)


@pytest.fixture
def data(model, tmp_path):
    shutil.copy(model / "tokenizer.json", tmp_path)
    np.array(TOKENS, np.uint16).tofile(tmp_path / "val.bin")
    return tmp_path / "val.bin"


@pytest.fixture
def inspect(depthroute, data):
    def run(folder, *flags):
        words = ["--data", data, "--length", LENGTH, "--dtype", "float32", "--json", *flags]
        return json.loads(depthroute("inspect", folder, *words).stdout)

    return run


@pytest.fixture
def variant_of(depthroute, model, tmp_path):
    """The model with a variant added, whose tensors are then changed by the ends of their names."""

    def make(variant, changes):
        folder = tmp_path / "variant"
        depthroute("convert", model, "--variant", variant, "--out", folder)
        tensors = load_file(folder / "model.safetensors")
        for end, change in changes.items():
            tensors |= {name: change(value) for name, value in tensors.items() if name.endswith(end)}
        save_file(tensors, folder / "model.safetensors")
        return folder

    return make


class Reference:
    """What a model of transformers computes on the rows."""

    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        self.model.requires_grad_(False)
        is_gpt2 = self.model.config.model_type == "gpt2"
        layers = self.model.base_model.h if is_gpt2 else self.model.base_model.layers
        attention = [layer.attn if is_gpt2 else layer.self_attn for layer in layers]
        self.ends = {
            "attention": [module.c_proj if is_gpt2 else module.o_proj for module in attention],
            "mlp": [layer.mlp for layer in layers],
        }
        self.outputs, self.values = [], []
        hooks = [
            end.register_forward_hook(lambda _, __, output: self.outputs.append(output))
            for ends in self.ends.values()
            for end in ends
        ]
        for module in attention:
            projection, parts = (module.c_attn, 3) if is_gpt2 else (module.v_proj, 1)
            hooks.append(
                projection.register_forward_hook(lambda _, __, y, n=parts: self.values.append(y.chunk(n, -1)[-1]))
            )
        result = self.model(INPUTS, output_attentions=True, output_hidden_states=True)
        for hook in hooks:
            hook.remove()
        self.attentions = result.attentions
        # Their last hidden state has been through the final norm.
        self.states = [*result.hidden_states[:-1], result.hidden_states[-2] + sum(self.outputs[-2:])]

    def loss(self, kind="mlp", removed=0):
        ends = self.ends[kind][::-1][:removed]
        hooks = [end.register_forward_hook(lambda _, __, output: output * 0) for end in ends]
        loss = torch.nn.functional.cross_entropy(self.model(INPUTS).logits.transpose(1, 2), TARGETS).item()
        for hook in hooks:
            hook.remove()
        return loss


def between_tokens(vectors):
    cosines = cosine_similarity(vectors[:, :, None], vectors[:, None], dim=-1)
    return cosines[:, ~torch.eye(LENGTH, dtype=torch.bool)].mean().item()


def entropy(probabilities):
    return torch.distributions.Categorical(probabilities).entropy().mean().item()


def importance(attention):
    shares = attention.mean(1).sum(1) / LENGTH
    return {"importance_entropy": entropy(shares), "first_token_share": shares[:, 0].mean().item()}


def of_state(state):
    rows = state.flatten(0, 1).double()
    variances = torch.linalg.svdvals(rows - rows.mean(0)) ** 2
    dimension = next(count for count in range(99) if variances[:count].sum() >= 0.99 * variances.sum())
    return {"hidden_similarity": between_tokens(state), "pca_dimension": dimension}


def of_values(values, first, suffix):
    return {
        f"first_value_similarity{suffix}": cosine_similarity(values, first, dim=-1).mean().item(),
        f"value_similarity{suffix}": between_tokens(values),
    }


def assert_holds(layer, expected):
    assert {key: layer[key] for key in expected} == near(expected)


@pytest.mark.parametrize(
    ("backbone", "kernels"),
    [("qwen3", "fused"), ("qwen3", "plain"), ("qwen2", "fused"), ("llama", "fused"), ("gpt2", "fused")],
)
def test_a_baseline_agrees_with_transformers(inspect, fixtures, backbone, kernels):
    folder = fixtures / "conformance" / f"transformers-{backbone}"
    result, theirs = inspect(folder, "--kernels", kernels), Reference(folder)
    assert_holds(result, {"loss": theirs.loss(), "tokens": 48, "routing": None})
    assert_holds(result["layers"][0], of_state(theirs.states[0]) | {"layer": 0, "first_token_share": None})
    for layer, state, values, attention in zip(
        result["layers"][1:], theirs.states[1:], theirs.values, theirs.attentions, strict=True
    ):
        assert_holds(layer, of_state(state) | importance(attention))
        assert_holds(layer, of_values(values, theirs.values[0], "") | of_values(values, theirs.values[0], "_mixed"))
    assert result["removal"] == [
        near({"layers": count} | {kind: theirs.loss(kind, count) for kind in ("attention", "mlp")})
        for count in range(1, len(theirs.values))
    ]


def test_the_second_layer_of_an_attention_pathway_follows_from_the_baseline(inspect, model):
    def second_layer(variant):
        return inspect(model, "--variant", variant, "--no-removal")["layers"][2]

    theirs = Reference(model)
    first, own = theirs.values[:2]
    assert_holds(
        second_layer("resformer-constant"), of_values(own, first, "") | of_values(2 * first + own, first, "_mixed")
    )
    for variant in ("svformer", "cla"):
        assert_holds(second_layer(variant), {"first_value_similarity": None} | of_values(first, first, "_mixed"))
    assert_holds(second_layer("map-residual"), importance((theirs.attentions[0] + theirs.attentions[1]) / 2))
    assert_holds(second_layer("cross-layer-attention"), of_values(own, first, "_mixed"))


def test_routing_behind_shut_gates_follows_from_the_baseline(inspect, model, variant_of):
    query = torch.linspace(-1, 1, 32)
    changes = {
        "res_alpha": torch.zeros_like,
        "res_proj.weight": lambda _: query[None].clone(),
        "res_norm.weight": lambda gain: gain / 2,
    }
    result, theirs = inspect(variant_of("delta:gate=true", changes)), Reference(model)
    sources = torch.stack([theirs.states[0], *theirs.outputs[:-1]], -2)
    scores = torch.nn.functional.rms_norm(sources, [32], eps=1e-6) @ query / 2
    assert result["routing"]["sources"][:4] == ["embedding", "attention 1", "MLP 1", "attention 2"]
    for count, reader in zip(range(2, 2 * LAYERS + 1), result["routing"]["readers"], strict=True):
        weights = scores[..., :count].softmax(-1)
        assert reader["weights"] == near(weights.mean((0, 1)).tolist() + [None] * (2 * LAYERS - count))
        assert_holds(
            reader, {"largest_weight": weights.amax(-1).mean().item(), "entropy": entropy(weights) / math.log(count)}
        )
    for layer, state in zip(result["layers"], theirs.states, strict=True):
        assert_holds(layer, of_state(state))
    assert result["mixing"]["gate"] == {"attention": [0] * LAYERS, "mlp": [0] * LAYERS}
    assert result["mixing"]["query_norm"]["mlp"] == near([query.norm().item() / 2] * LAYERS)


@pytest.mark.parametrize(
    ("variant", "sources", "counts"),
    [
        ("attnres:blocks=3", ["embedding", "block 1", "block 2", "unfinished block"], "12222333344"),
        ("delta-block:blocks=3,null=true", ["null", "embedding", "block 1", "block 2"], "1222333344"),
        ("delta-block-published:blocks=3", ["embedding", "block 1", "block 2"], "111122223"),
    ],
)
def test_zero_queries_weigh_the_sources_equally(inspect, variant_of, variant, sources, counts):
    routing = inspect(variant_of(variant, {}), "--no-removal")["routing"]
    assert routing["sources"] == sources
    assert routing["readers"][-1]["name"] == ("final norm" if "attnres" in variant else "MLP 5")
    for reader, count in zip(routing["readers"], map(int, counts), strict=True):
        assert [weight for weight in reader["weights"] if weight is not None] == near([1 / count] * count)
        assert [reader["largest_weight"], reader["entropy"]] == near([1 / count, 1] if count > 1 else [None, None])


def test_each_head_of_a_readout_is_measured_by_itself(inspect, model, variant_of):
    query = torch.linspace(-3, 3, 32)
    changes = {"res_alpha": torch.zeros_like, "res_proj.weight": lambda _: query[None].clone()}
    result, theirs = inspect(variant_of("delta:gate=true,heads=4", changes), "--no-removal"), Reference(model)
    sources = torch.stack([theirs.states[0], *theirs.outputs[:-1]], -2)
    scores = (torch.nn.functional.rms_norm(sources, [32], eps=1e-6) * query).unflatten(-1, (4, 8)).sum(-1)
    weights = scores.transpose(-1, -2).softmax(-1)
    last = result["routing"]["readers"][-1]
    assert last["weights"] == near(weights.mean((0, 1, 2)).tolist())
    assert last["largest_weight"] == near(weights.amax(-1).mean().item())


def test_mudd_shows_the_bias_of_each_way(inspect, variant_of):
    mixing = inspect(variant_of("mudd", {"dense.bias": counting, "w2.weight": torch.ones_like}), "--no-removal")[
        "mixing"
    ]
    assert mixing["dense_queries"]["embedding"] == [1, 1, 1, 1, None]
    assert mixing["dense_keys"]["layer 2"] == [None, 6, 7, 8, None]
    assert mixing["dense_values"]["layer 1"] == [6, 8, 10, 12, None]
    assert mixing["dense_residual"]["layer 4"] == [None, None, None, 20, 5]
    assert mixing["dense_dynamic"]["w2 norm"] == near([math.sqrt(64 * rows) for rows in (8, 12, 16, 20, 6)])


def test_value_embeddings_count_as_mixed_values_and_not_as_the_layers_own(inspect, model, variant_of):
    changes = {"value_embed.weight": lambda table: table + 2, "value_gate.weight": torch.ones_like}
    result, baseline = inspect(variant_of("value-embedding", changes), "--no-removal"), inspect(model, "--no-removal")
    assert result["mixing"]["value_embedding"]["table RMS"] == near([2, None, 2, None, 2])
    assert result["mixing"]["value_embedding"]["gate norm"][0] == near(math.sqrt(2 * 12))
    first = result["layers"][1]
    assert first["value_similarity"] == near(baseline["layers"][1]["value_similarity"])
    assert first["first_value_similarity_mixed"] < 0.9


def counting(value):
    return torch.arange(1.0, value.numel() + 1).view(value.shape)


@pytest.mark.parametrize(
    ("variant", "changes", "expected"),
    [
        ("resformer:learn=true,layers=3-4", {"value_mix": counting}, {"value_mix": {"first": "--11-", "own": "--22-"}}),
        ("hidden-residual", {"hidden_mix": counting}, {"hidden_mix": {"first": "-1111", "own": "-2222"}}),
        (
            "resformer-plus",
            {"logits": lambda logits: counting(logits).log(), "scale": lambda scale: scale + 15},
            {"value_mix": {"first": "-2345", "own": "-1111"}},
        ),
        (
            "resformer-dense",
            {"value_mix": counting},
            {"value_mix": {f"layer {n}": "-" * max(n - 1, 1) + str(n) * min(6 - n, 4) for n in range(1, 6)}},
        ),
        (
            "denseformer:dilation=2,period=2",
            {"depth_average": counting},
            {"depth_average": {"embedding": "-1-1-", "layer 2": "-2-2-", "layer 4": "---3-"}},
        ),
    ],
)
def test_mixing_coefficients_stand_at_their_layers(inspect, variant_of, variant, changes, expected):
    assert inspect(variant_of(variant, changes), "--no-removal")["mixing"] == {
        kind: {term: near([None if digit == "-" else int(digit) for digit in digits]) for term, digits in terms.items()}
        for kind, terms in expected.items()
    }


def test_the_state_of_a_rewritten_stream_is_what_the_next_layer_reads(inspect, variant_of):
    layers = inspect(variant_of("hidden-residual:first=1,own=0", {}), "--no-removal")["layers"]
    embedding = {key: layers[0][key] for key in ("hidden_similarity", "pca_dimension")}
    for layer in layers[1:-1]:
        assert_holds(layer, embedding)


@pytest.mark.slow
def test_every_recorded_model_keeps_its_loss_and_has_a_summary(depthroute, fixtures, tmp_path):
    for file in sorted(fixtures.glob("conformance/*/case.json")):
        case = json.loads(file.read_text())
        np.array(case["score"]["tokens"], np.uint16).tofile(tmp_path / "val.bin")
        words = ["inspect", file.parent, "--data", tmp_path / "val.bin", "--dtype", "float32"]
        words += ["--variant", case["variant"]] if case["variant"] else []
        result = json.loads(depthroute(*words, "--json").stdout)
        assert result["loss"] == near(-np.mean(case["score"]["logprobs"])), file
        assert all(0 < layer["first_token_share"] < 1 for layer in result["layers"][1:]), file
        assert all(row["attention"] > 0 and row["mlp"] > 0 for row in result["removal"]), file
        assert "nan" not in depthroute(*words).stdout, file


def test_batches_count_by_their_rows(depthroute, model, tmp_path):
    def layers(*rows):
        np.array([token for row in rows for token in row * 64] + [0], np.uint16).tofile(tmp_path / "val.bin")
        result = depthroute(
            "inspect", model, "--data", tmp_path / "val.bin", "--no-removal", "--json", "--trust-tokens"
        )
        return np.array([layer["first_token_share"] for layer in json.loads(result.stdout)["layers"][1:]])

    one, other = TOKENS[:16], TOKENS[20:36]
    assert layers(one, one, other) == pytest.approx((2 * layers(one) + layers(other)) / 3, rel=1e-3)


def test_the_summary_shows_the_same_figures(depthroute, inspect, variant_of, data):
    folder = variant_of("delta-block+resformer-learnable", {})
    result = inspect(folder, "--max-tokens", 40)
    text = depthroute(
        "inspect", folder, "--data", data, "--length", LENGTH, "--dtype", "float32", "--max-tokens", 40
    ).stdout
    rows = [line.split() for line in text.splitlines()]
    assert f"loss {result['loss']:.4f} on 32 tokens in rows of 16" in text
    assert [
        f"{value:.3f}" if isinstance(value, float) else str(value) for value in result["layers"][3].values()
    ] in rows
    assert ["4", *(f"{result['removal'][3][kind]:.3f}" for kind in ("attention", "mlp"))] in rows
    assert "embedding (0.333), block 1 (0.333), block 2 (0.333)" in text
    assert ["5", "0.000", "1.000"] in rows


def test_bad_input_is_refused(refused, model, data, tmp_path):
    assert "at least 2" in refused("inspect", model, "--data", data, "--length", 1)
    broken = shutil.copytree(model, tmp_path / "broken")
    tensors = load_file(broken / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"] *= math.nan
    save_file(tensors, broken / "model.safetensors")
    assert "not finite" in refused("inspect", broken, "--data", data)
    for tokens, expected in (([1, 2], "too few tokens"), ([1, 2, 99], "99")):
        np.array(tokens, np.uint16).tofile(data)
        assert expected in refused("inspect", model, "--data", data)
