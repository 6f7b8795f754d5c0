"""`mhc` and `gated-residual` against transformers' own modules, which are set around the layers of a stock model."""

import json
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4HyperConnection, DeepseekV4HyperHead
from transformers.models.qwen4.modeling_qwen4 import Qwen4TextGatedResidual


def add_mhc(model, config):
    config = SimpleNamespace(hc_mult=4, hc_sinkhorn_iters=20, hc_eps=1e-6, **config)
    model.hc_head = DeepseekV4HyperHead(config)
    for layer in model.layers:
        layer.attn_hc, layer.ffn_hc = DeepseekV4HyperConnection(config), DeepseekV4HyperConnection(config)

    def sublayer(layer, streams, is_attention, inner):
        post, mix, read = (layer.attn_hc if is_attention else layer.ffn_hc)(streams)
        norm = layer.input_layernorm if is_attention else layer.post_attention_layernorm
        return mix.mT @ streams + post.unsqueeze(-1) * inner(norm(read)).unsqueeze(-2)

    return sublayer, lambda streams: model.norm(model.hc_head(streams))


def add_gated_residual(model, config):
    config = SimpleNamespace(hc_count=4, hc_lowrank=config["hidden_size"] // 8, **config)
    model.hyper_connection_mixer, model.norm = Qwen4TextGatedResidual(config, use_combine=False), None
    for layer in model.layers:
        layer.attn_hyper_connection = Qwen4TextGatedResidual(config)
        layer.mlp_hyper_connection = Qwen4TextGatedResidual(config)
        layer.input_layernorm = layer.post_attention_layernorm = None

    def sublayer(layer, streams, is_attention, inner):
        module = layer.attn_hyper_connection if is_attention else layer.mlp_hyper_connection
        read, _, weights = module(streams.flatten(2))
        return streams + weights.unsqueeze(-1) * inner(read).unsqueeze(-2)

    return sublayer, lambda streams: model.hyper_connection_mixer(streams.flatten(2))


@pytest.mark.parametrize(("variant", "add"), [("mhc", add_mhc), ("gated-residual", add_gated_residual)])
def test_a_model_scores_as_transformers_modules_do(depthroute, fixtures, variant, add):
    folder = fixtures / "rivals" / variant
    row = list(range(3, 60, 4))
    flags = ["--variant", variant, "--input", "-", "--dtype", "float32"]
    reply = depthroute("score", folder, *flags, input=json.dumps({"tokens": row}))

    config = json.loads((folder / "config.json").read_text())
    stock = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32)
    sublayer, head = add(stock.model, config)
    loaded = stock.load_state_dict(load_file(folder / "model.safetensors"), strict=False)
    assert set(loaded.missing_keys) <= {"lm_head.weight"} and not loaded.unexpected_keys

    tokens = torch.tensor([row])
    embedding = stock.model.embed_tokens(tokens)
    rotation = stock.model.rotary_emb(embedding, torch.arange(len(row)).unsqueeze(0))
    streams = embedding.unsqueeze(2).repeat(1, 1, 4, 1)
    for layer in stock.model.layers:
        streams = sublayer(layer, streams, True, lambda x, layer=layer: layer.self_attn(x, rotation, None)[0])
        streams = sublayer(layer, streams, False, layer.mlp)
    assert streams.std(2).mean() > 0.05 * streams.std()
    expected = stock.lm_head(head(streams))[0, :-1].log_softmax(-1).gather(1, tokens[0, 1:, None])
    assert json.loads(reply.stdout)["logprobs"] == pytest.approx(expected.flatten().tolist(), abs=2e-4)
