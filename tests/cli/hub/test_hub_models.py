"""A name on the Hub in place of a model's or a tokenizer's folder."""

import json
import os
import signal
import subprocess
import time

import pytest
import safetensors.torch

UNWANTED = ["pytorch_model.bin", "modeling.py", "onnx/model.onnx", "consolidated.safetensors", "old/config.json"]
TOKENIZER = {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}
CONFIG = {"config.json", "generation_config.json"}
ROW = '{"tokens": [1, 2, 3, 4]}'


@pytest.fixture
def files(model):
    stored = {name: (model / name).read_bytes() for name in ("config.json", "model.safetensors", "tokenizer.json")}
    # The client downloads equal contents only once.
    return {name: json.dumps({"name": name}).encode() for name in [*UNWANTED, *TOKENIZER, *CONFIG]} | stored


def test_each_command_fetches_only_what_it_needs(depthroute, hub, files, model):
    hub.publish("lab/tiny", files)
    assert depthroute("info", "lab/tiny", env=hub.env).stdout == depthroute("info", model).stdout
    assert hub.downloaded() == CONFIG
    tokens = depthroute("tokenize", "lab/tiny", "--text", "abc", env=hub.env).stdout
    assert tokens == depthroute("tokenize", model, "--text", "abc").stdout
    assert hub.downloaded() == CONFIG | TOKENIZER
    expected = depthroute("score", model, "--input", "-", input=ROW).stdout
    result = depthroute("score", "lab/tiny", "--input", "-", input=ROW, env=hub.env)
    assert (result.stdout, result.stderr) == (expected, "downloading the weights of lab/tiny from the Hub\n")
    assert hub.downloaded() == CONFIG | TOKENIZER | {"model.safetensors"}

    hub.stop()
    for env in (hub.env, hub.env | {"HF_HUB_OFFLINE": "1"}):
        assert depthroute("score", "lab/tiny", "--input", "-", input=ROW, env=env).stdout == expected


def test_shards_at_a_revision_under_a_bare_name(depthroute, hub, files, model):
    tensors = safetensors.torch.load(files.pop("model.safetensors"))
    places = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        files[shard] = safetensors.torch.save({name: tensors[name] for name in tensors if places[name] == shard})
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    hub.publish("tiny", {})
    hub.publish("tiny", files, revision="v2")
    result = depthroute("score", "tiny@v2", "--input", "-", input=ROW, env=hub.env)
    assert result.stdout == depthroute("score", model, "--input", "-", input=ROW).stdout
    assert hub.downloaded() == files.keys() - set(UNWANTED)


def test_a_run_resumes_from_its_commit_after_the_branch_moves(depthroute, hub, files, model, tmp_path):
    hub.publish("lab/tiny", files)
    flags = ["--data", model / "tokens.bin", "--out", tmp_path / "run", "--batch", 1, "--length", 8, "--json"]
    depthroute("train", "--from", "lab/tiny", *flags, "--steps", 1, env=hub.env)
    hub.publish("lab/tiny", files | {"model.safetensors": b"retrained"})
    hub.requests.clear()
    assert json.loads(depthroute("train", "--from", "lab/tiny", *flags, "--steps", 2, env=hub.env).stdout)["steps"] == 2
    assert hub.requests == []


def test_a_converted_model_keeps_the_licence_and_the_tokenizers_files(depthroute, hub, files, tmp_path):
    kept = {name: name.encode() for name in ("LICENSE", "tokenizer.model", "additional_chat_templates/tools.jinja")}
    hub.publish("lab/tiny", files | kept)
    depthroute("convert", "lab/tiny", "--variant", "delta", "--out", tmp_path / "out", env=hub.env)
    assert {name: (tmp_path / "out" / name).read_bytes() for name in kept} == kept


def test_local_paths_never_reach_the_hub(depthroute, refused, hub, model, tmp_path):
    (tmp_path / "lab").mkdir()
    model.rename(tmp_path / "lab" / "tiny")
    depthroute("info", "lab/tiny", env=hub.env, cwd=tmp_path)
    assert "did you mean 'lab/tiny'?" in refused("info", "lab/tinny", env=hub.env, cwd=tmp_path)
    assert "no such model folder" in refused("info", "./tiny", env=hub.env, cwd=tmp_path)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/absent", "lab/absent: no such file or folder, and the Hub has no public model lab/absent"),
        ("lab/gated", "is gated: ask for access"),
        ("lab/gated@v9", "has no such revision"),
        ("lab/pickled", "pickles, are never downloaded"),
        ("lab/bert", "bert"),
    ],
)
def test_a_model_that_cannot_be_had(refused, hub, files, name, message):
    hub.publish("lab/gated", files)
    hub.gated.add("lab/gated")
    hub.publish("lab/pickled", {path: files[path] for path in files.keys() - {"model.safetensors"}})
    hub.publish("lab/bert", files | {"config.json": b'{"model_type": "bert"}'})
    assert message in refused("score", name, "--input", "-", input=ROW, env=hub.env).removeprefix(name)
    assert hub.downloaded() <= CONFIG | TOKENIZER


def test_a_hub_that_cannot_be_reached(refused, hub):
    hub.stop()
    assert "cannot be reached" in refused("info", "lab/tiny", env=hub.env)
    assert "HF_HUB_OFFLINE" in refused("info", "lab/tiny", env=hub.env | {"HF_HUB_OFFLINE": "1"})


def test_offline_a_cache_without_the_weights_is_blamed_and_not_the_hub(depthroute, refused, hub, files, tmp_path):
    hub.publish("lab/tiny", files)
    depthroute("info", "lab/tiny", env=hub.env)
    # As transformers leaves it: without a list of the model's files.
    for listing in tmp_path.glob("hub-cache/hub/*/trees/*"):
        listing.unlink()
    hub.stop()
    for env in (hub.env, hub.env | {"HF_HUB_OFFLINE": "1"}):
        assert "the cache lacks" in refused("score", "lab/tiny", "--input", "-", input=ROW, env=env)
        assert "the cache lacks" in refused("tokenize", "lab/tiny", "--text", "a", env=env)


def test_a_tokenizer_of_vocab_and_merges(depthroute, hub):
    hub.publish("lab/old", {"vocab.json": b'{"a": 0, "b": 1, "ab": 2}', "merges.txt": b"#version: 0.2\na b\n"})
    assert json.loads(depthroute("tokenize", "lab/old", "--text", "aba", env=hub.env).stdout) == {"tokens": [2, 0]}


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_an_interrupted_download_leaves_nothing(program, hub, files, tmp_path, send, number):
    hub.publish("lab/tiny", files)
    hub.stall_at = "model.safetensors"
    words = [program, "generate", "lab/tiny", "--prompt", "a"]
    # A shell's background job, which these tests may be, ignores SIGINT and passes that on.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(words, env=hub.env, stderr=subprocess.PIPE, **options) as process:
        assert hub.stalled.wait(60)
        assert list(tmp_path.rglob("*.incomplete"))
        send(process.pid, number)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", -number)
    deadline = time.monotonic() + 60
    while list(tmp_path.rglob("*.incomplete")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_the_real_hub(program, tmp_path):
    env = os.environ | {"HF_HUB_OFFLINE": "0"}
    words = [program, "tokenize", "openai-community/gpt2", "--text", "Hello world"]
    result = subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, text=True, check=False)
    if "cannot be reached" in result.stderr:
        pytest.skip(result.stderr)
    assert json.loads(result.stdout) == {"tokens": [15496, 995]}


def test_companions_are_kept_and_an_adapter_is_seen(depthroute, refused, hub, files, tmp_path):
    companions = {name: name.encode() for name in ("LICENSE", "tokenizer.model", "additional_chat_templates/a.jinja")}
    hub.publish("lab/tiny", files | companions)
    depthroute("convert", "lab/tiny", "--variant", "delta", "--out", tmp_path / "out", env=hub.env)
    assert {name: (tmp_path / "out" / name).read_bytes() for name in companions} == companions
    hub.publish("lab/tuned", files | {"adapter_config.json": b"{}"})
    assert "adapters are not applied" in refused("score", "lab/tuned", "--input", "-", input=ROW, env=hub.env)
