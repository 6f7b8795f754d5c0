"""Pathways written in Python, through the program's commands. Most run in this process, which has torch loaded."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import depthroute as package

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = [word for name in ("delta", "resformer") for word in ("--plugin", ROOT / f"examples/plugins/{name}.py")]
SHAPE = ["--layers", 3, "--width", 32, "--heads", 2, "--kv-heads", 1, "--device", "cpu", "--threads", 1]
STEP = ["--batch", 4, "--length", 32, "--eval-tokens", 500, "--steps", 8, "--dtype", "float32", "--warmup", 2]
# A random start, a buffer, a tied parameter and an unused one. With `shift` it reads the token before.
IDEAS = """
import torch, depthroute

@depthroute.pathway("mixer")
class Mixer(depthroute.StreamPathway):
    def __init__(self, config, shift: bool = False, init_scale: float = 1.0):
        super().__init__()
        self.attn = torch.nn.Linear(config.hidden_size, config.hidden_size)
        self.again = self.attn
        self.unused = torch.nn.Parameter(torch.ones(3))
        self.register_buffer("scale", torch.tensor(init_scale))
        self.shift = shift

    def forward(self, sublayer, stream, outputs):
        source = outputs[-1]
        if self.shift:
            source = 20 * torch.nn.functional.pad(source, (0, 0, 1, 0))[:, :-1]
        return stream + self.scale * self.again(source)

@depthroute.pathway("key-mix")
class KeyMix(depthroute.AttentionPathway):
    def __init__(self, config, shift: bool = False):
        super().__init__()
        self.mix = torch.nn.Parameter(torch.rand(config.num_hidden_layers, 2))
        self.shift = shift

    def forward(self, layer, queries, keys, values):
        first = values[0].cumsum(1) if self.shift else values[0]
        of_keys, of_values = self.mix[layer]
        return queries[-1] + queries[0], keys[-1] + of_keys * keys[0], values[-1] + of_values * first
"""
SHIFTING = ["mixer:shift=true", "key-mix:shift=true"]


@pytest.fixture
def data(prepared_text):
    return prepared_text


@pytest.fixture
def skip(tmp_path):
    """The guide's first example, as it stands there."""
    guide = (ROOT / "docs" / "your-own-pathway.md").read_text(encoding="utf-8")
    (tmp_path / "skip.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], encoding="utf-8")
    return tmp_path / "skip.py"


@pytest.fixture
def ideas(tmp_path):
    (tmp_path / "ideas.py").write_text(IDEAS)
    return tmp_path / "ideas.py"


@pytest.fixture
def run(capfd):
    """Runs a command in this process, and gives what it printed."""

    def command(*words):
        capfd.readouterr()
        package.run(*words)
        return capfd.readouterr()

    return command


@pytest.fixture
def train(run, data, ideas, tmp_path):
    def command(out, variant, *flags):
        run(
            "train",
            "--data",
            data,
            *SHAPE,
            *STEP,
            "--plugin",
            ideas,
            "--variant",
            variant,
            "--out",
            tmp_path / out,
            *flags,
        )
        return tmp_path / out

    return command


def losses(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row.get("loss", row.get("held_out_loss")) for row in rows]


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("native", "plugin", "flags"),
    [
        ("delta", "my-delta", []),
        ("resformer", "my-resformer", []),
        ("delta+resformer:learn=true", "my-delta+my-resformer:learn=true", ["--recompute", "--micro-batch", 3]),
        ("delta+svformer", "my-delta+svformer", ["--recipe", "modern"]),
        ("delta+resformer", "delta+my-resformer", ["--backbone", "gpt2", "--kv-heads", 2]),
    ],
)
def test_the_examples_give_the_built_in_losses(train, native, plugin, flags):
    expected = losses(train("native", native, *flags))
    assert losses(train("plugin", plugin, *EXAMPLES, *flags)) == pytest.approx(expected, abs=1e-4)
    assert losses(train("baseline", "baseline", *flags)) != pytest.approx(expected, abs=1e-4)


def test_the_program_compares_the_guides_example(depthroute, refused, data, skip, tmp_path):
    variants = ["delta", "embedding-skip", "embedding-skip:start=0.1+svformer"]
    words = ["compare", "--data", data, "--out", "study", *SHAPE, *STEP, "--seeds", 2, "--json", "--variants"]
    result = depthroute(*words, *variants, "--plugin", "skip.py", cwd=tmp_path)
    rows = json.loads(result.stdout)["variants"]
    assert [row["variant"] for row in rows] == ["baseline", *variants]
    assert rows[2]["parameters"] - rows[0]["parameters"] == 6 * 32
    assert "warning" not in result.stderr

    run = tmp_path / "study" / "embedding-skip" / "seed-0"
    assert losses(run)[0] == losses(tmp_path / "study" / "baseline" / "seed-0")[0]
    record = {"embedding-skip": {"sha256": hashlib.sha256(skip.read_bytes()).hexdigest(), "path": "skip.py"}}
    for file in (run / "model" / "config.json", run / "run.json", tmp_path / "study" / "study.json"):
        assert json.loads(file.read_text())["plugins"] == record
    shutil.copy(skip, run / "model")
    for command in (["eval", run, "--data", data], ["generate", run, "--prompt", "a"], ["report", run]):
        assert re.search(r"needs the plugin 'embedding-skip' \(from skip.py.*--plugin", refused(*command))
    assert "--plugin" in refused(*words, *variants, cwd=tmp_path)
    depthroute("report", tmp_path / "study")


def test_a_study_refuses_an_edited_plugin_until_its_runs_are_gone(run, data, skip, tmp_path):
    study = tmp_path / "study"
    words = ["compare", "--data", data, "--out", study, *SHAPE, *STEP, "--plugin", skip, "--variants", "embedding-skip"]
    run(*words, "--seeds", 1)
    edit(skip, "stream + self", "stream - self")
    with pytest.raises(package.CommandError, match="'embedding-skip' was edited"):
        run(*words, "--seeds", 2)
    assert not (study / "baseline" / "seed-1").exists()
    assert "was edited" in run("eval", study / "embedding-skip" / "seed-0", "--data", data, "--plugin", skip).err
    shutil.rmtree(study / "embedding-skip")
    assert "baseline/seed-0 is already finished" in run(*words, "--seeds", 1).err


def test_a_toml_file_names_plugins_and_sweeps_their_options(depthroute, data, ideas, skip, tmp_path):
    (tmp_path / "study.toml").write_text(
        'plugin = ["skip.py", "ideas.py"]\nvariants = ["mixer", "mixer:init_scale=3"]\nsweep = ["init_scale=0,1"]\n'
    )
    words = ["--data", data, "--out", "study", *SHAPE, *STEP, "--seeds", 1, "--json"]
    rows = json.loads(depthroute("compare", "--config", "study.toml", *words, cwd=tmp_path).stdout)["variants"]
    found = {row["variant"]: row["held_out_loss"] for row in rows}
    assert list(found) == ["baseline", "mixer:init-scale=0", "mixer:init-scale=1", "mixer:init_scale=3"]
    assert found["mixer:init-scale=0"] == pytest.approx(found["baseline"], abs=1e-5)
    assert len({round(loss, 4) for loss in found.values()}) == 3


def test_a_random_start_follows_the_seed_and_leaves_the_backbone_alone(train):
    frozen = ["--lr", 0, "--steps", 2]
    baseline = weights(train("baseline", "baseline", *frozen))
    first, second = (weights(train(f"seed-{seed}", "mixer+key-mix", *frozen, "--seed", seed)) for seed in (0, 1))
    assert all(torch.equal(first[name], tensor) for name, tensor in baseline.items())
    assert first.keys() - baseline.keys() == {
        "model.attention_plugin.mix",
        *(f"model.stream_plugin.{name}" for name in ("attn.weight", "attn.bias", "unused")),
    }
    assert not torch.equal(first["model.stream_plugin.attn.weight"], second["model.stream_plugin.attn.weight"])


def test_its_parameters_are_pathway_tensors(train):
    start = weights(train("start", "mixer", "--lr", 0, "--steps", 2))

    def changed(run):
        return {name for name, tensor in weights(run).items() if not torch.equal(tensor, start[name])}

    own = {"model.stream_plugin.attn.weight", "model.stream_plugin.attn.bias"}
    assert changed(train("own", "mixer", "--freeze", "backbone", "--pathway-lr", 0.01)) == own
    assert changed(train("rest", "mixer", "--freeze", "pathway")) == {name for name in start if "plugin" not in name}


@pytest.mark.parametrize(
    "flags", [["--optimizer", "muon"], ["--dtype", "bfloat16", "--backbone", "gpt2", "--kv-heads", 2]]
)
def test_a_run_resumes_bit_for_bit_but_not_after_an_edit(train, ideas, flags):
    flags = [*flags, "--schedule", "constant"]
    whole = weights(train("whole", "mixer+key-mix", *flags))
    train("parts", "mixer+key-mix", *flags, "--steps", 4)
    parts = weights(train("parts", "mixer+key-mix", *flags))
    assert all(torch.equal(parts[name], tensor) for name, tensor in whole.items())
    edit(ideas, "queries[-1] + queries[0]", "queries[-1]")
    with pytest.raises(package.CommandError, match="was edited"):
        train("parts", "mixer+key-mix", *flags, "--steps", 12)


def test_recomputing_and_bfloat16_change_only_the_rounding(train):
    variant = "+".join(SHIFTING)
    expected = losses(train("plain", variant, "--mask-documents"))
    assert losses(train("again", variant, "--mask-documents", "--recompute")) == pytest.approx(expected, abs=1e-5)
    assert losses(train("narrow", variant, "--mask-documents", "--dtype", "bfloat16")) == pytest.approx(
        expected, abs=0.02
    )


@pytest.mark.parametrize("variant", ["mixer+key-mix", *SHIFTING])
def test_generation_gives_the_tokens_of_whole_passes(run, train, ideas, tmp_path, monkeypatch, variant):
    model = [train("run", variant, "--lr", 0), "--plugin", ideas, "--dtype", "float32"]
    greedy = ["--temperature", 0, "--repetition-penalty", 100, "--input", tmp_path / "rows.jsonl"]

    def continued(rows, count):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"tokens": row}) + "\n" for row in rows))
        lines = run("generate", *model, *greedy, "--max-tokens", count).out.splitlines()
        return [row + json.loads(line)["tokens"] for row, line in zip(rows, lines, strict=True)]

    expected = prompts = [[70, 80, 90, 100], [110]]
    for _ in range(8):
        expected = continued(expected, 1)
    assert continued(prompts, 8) == expected
    # The cache is right only for a pathway that reads no earlier token.
    monkeypatch.setattr("depthroute._plugins.checks.check", lambda *_: False)
    assert (continued(prompts, 8) == expected) == (variant not in SHIFTING)


@pytest.mark.parametrize("variant", SHIFTING)
def test_a_masked_document_reads_nothing_of_the_one_before(run, train, ideas, tmp_path, variant):
    model = [train("run", variant), "--plugin", ideas, "--dtype", "float32", "--json", "--length", 8]

    def loss(tokens, *flags):
        (tmp_path / "val.bin").write_bytes(torch.tensor(tokens, dtype=torch.int16).numpy().tobytes())
        result = run("eval", *model, "--data", tmp_path / "val.bin", "--trust-tokens", *flags)
        return json.loads(result.out)["loss"]

    # Each document's share of the loss is its own, so swapping the first ones leaves the sum as it is.
    def interaction(*flags):
        firsts, seconds = (
            ([260, 270, 280, 300], [290, 265, 275, 300]),
            ([310, 261, 262, 263, 264], [310, 299, 298, 297, 296]),
        )
        (a, b), (c, d) = ([loss(first + second, *flags) for second in seconds] for first in firsts)
        return abs(a + d - b - c)

    assert interaction("--mask-documents", "--end-token", 300) < 2e-6
    assert interaction() > 2e-5


def test_a_plugin_is_added_to_a_trained_model(run, train, data, ideas, skip, tmp_path):
    baseline = train("baseline", "baseline")
    for variant, keeps in (("embedding-skip", True), ("embedding-skip:start=0.5", False)):
        out = tmp_path / str(keeps)
        result = json.loads(
            run("convert", baseline, "--plugin", skip, "--variant", variant, "--out", out, "--json").out
        )
        assert (result["keeps_logits"], result["largest_logit_change"] < 1e-5) == (keeps, keeps)
    run("convert", tmp_path / "True", "--plugin", skip, "--variant", "baseline", "--out", tmp_path / "back")
    assert "plugins" not in json.loads((tmp_path / "back" / "config.json").read_text())

    tune = ["train", "--data", data, *STEP, "--from", baseline, "--plugin", ideas, "--variant", "mixer", "--lr", 0]
    for seed in (0, 1):
        assert "the logits will change" in run(*tune, "--seed", seed, "--out", tmp_path / f"seed-{seed}").err
    assert not torch.equal(*(weights(tmp_path / f"seed-{seed}")["model.stream_plugin.attn.bias"] for seed in (0, 1)))


def test_the_other_commands_take_a_plugin(run, train, data, ideas, tmp_path):
    folder, plugin = train("run", "mixer+key-mix"), ["--plugin", ideas, "--json"]
    inspected = json.loads(run("inspect", folder, "--data", data, *plugin).out)
    assert inspected["variant"] == "mixer+key-mix"
    assert len(inspected["removal"]) == 2
    assert json.loads(run("info", folder, *plugin).out)["parameters"] == sum(map(torch.numel, weights(folder).values()))
    listed = {one["name"]: one for one in json.loads(run("info", "--variants", *plugin).out)["variants"]}
    assert [option["name"] for option in listed["mixer"]["options"]] == ["shift", "init-scale"]
    (tmp_path / "rows.jsonl").write_text('{"tokens": [70, 80, 90]}\n')
    assert len(json.loads(run("score", folder, "--input", tmp_path / "rows.jsonl", *plugin).out)["logprobs"]) == 2
    run("report", folder, "--plugin", ideas)
    assert (folder / "diagnostics.json").exists()
    for task in (["--length", 8], ["--task", "generate", "--prompt-tokens", 4, "--new-tokens", 2]):
        timed = run("bench", *SHAPE, *task, "--batch", 1, "--rounds", 1, "--variants", "mixer", *plugin)
        assert [row["variant"] for row in json.loads(timed.out)["variants"]] == ["baseline", "mixer"]


def test_a_leak_is_refused_before_anything_trains(run, data, skip, tmp_path):
    edit(skip, "* outputs[0]", "* outputs[0].roll(-1, 1)")
    words = ["--data", data, "--out", tmp_path / "out", *SHAPE, *STEP, "--plugin", skip]
    for command in (["compare", "--variants"], ["train", "--variant"]):
        with pytest.raises(package.CommandError, match="'embedding-skip' reads later tokens"):
            run(*command, "embedding-skip", *words)
    assert not (tmp_path / "out").exists()
    run("train", *words, "--variant", "delta")


def test_an_exception_shows_the_users_traceback(program, data, skip, tmp_path):
    edit(skip, "outputs[0]", "outputs[1]")
    words = ["train", "--data", data, "--out", tmp_path / "run", "--plugin", skip, "--variant", "embedding-skip"]
    result = subprocess.run([program, *words], capture_output=True, text=True)
    lines = result.stderr.splitlines()
    assert result.returncode == 1
    assert [line for line in lines if line.startswith("  File")] == [f'  File "{skip}", line 12, in forward']
    assert lines[-1].startswith("depthroute: error: plugin 'embedding-skip' raised IndexError at sublayer 0")


def test_an_exception_in_a_steps_backward_pass_shows_it_too(train, ideas, capfd):
    hook = "source = outputs[-1] * 1\n        if len(source) == 4: source.register_hook(lambda _: 1 / 0)"
    edit(ideas, "source = outputs[-1]", hook)
    with pytest.raises(package.CommandError, match="division by zero"):
        train("run", "mixer")
    assert f'File "{ideas}", line 16, in <lambda>' in capfd.readouterr().err


def test_a_python_without_the_package_is_named(refused, skip, tmp_path):
    (tmp_path / "depthroute.py").touch()
    words = ["info", "--variants", "--plugin", skip]
    for change in ({"DEPTHROUTE_PYTHON": str(tmp_path / "absent")}, {"PYTHONPATH": str(tmp_path)}):
        assert "set DEPTHROUTE_PYTHON" in refused(*words, env=os.environ | change)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "cannot read --plugin .*other.py: No such file"),
        ("class Idea: pass", "defines no pathway"),
        ("def (", "raised SyntaxError"),
        ("raise SystemExit(0)", "raised SystemExit"),
        (IDEAS.replace("mixer", "delta"), "'delta' is the name of a built-in"),
        (IDEAS + "\n", "'mixer' is already the name of Mixer in ideas.py"),
        (IDEAS.replace("mix", "blend").replace("1.0", "float('inf')"), "bad default"),
    ],
)
def test_a_bad_file_is_one_error(run, ideas, tmp_path, text, problem):
    if text:
        (tmp_path / "other.py").write_text(text)
    with pytest.raises(package.CommandError, match=problem):
        run("info", "--variants", "--plugin", ideas, "--plugin", tmp_path / "other.py")
    assert "mixer" not in run("info", "--variants").out


@pytest.fixture
def notebook():
    """Runs a cell, whose classes have no file."""
    from depthroute._plugins.definition import defined

    namespace = {"__name__": "__main__"}
    yield lambda cell: exec(cell, namespace)
    defined.clear()


def test_a_notebooks_class_trains_like_a_files(run, train, notebook, data, tmp_path):
    expected = losses(train("file", "mixer"))
    words = ["train", "--data", data, *SHAPE, *STEP, "--variant", "mixer", "--out", tmp_path / "cell"]
    notebook(IDEAS)
    threads = torch.get_num_threads()
    with torch.no_grad():
        run(*words)
    assert losses(tmp_path / "cell") == expected
    assert torch.get_num_threads() == threads
    notebook(IDEAS)
    assert "already finished" in run(*words).err
    notebook(IDEAS.replace("outputs[-1]", "outputs[0]"))
    with pytest.raises(package.CommandError, match="'mixer' was edited"):
        run(*words)


def test_an_interrupt_saves_the_run_and_spares_the_notebook(run, notebook, data, tmp_path):
    notebook(f"""
import signal, depthroute
@depthroute.pathway("idea")
class Idea(depthroute.StreamPathway):
    def forward(self, sublayer, stream, outputs):
        if sublayer == 0 and len(stream) == 4:  # in a step, and not in the checks
            signal.raise_signal({signal.SIGINT.value})
        return stream
""")
    with pytest.raises(KeyboardInterrupt):
        run("train", "--data", data, *SHAPE, *STEP, "--variant", "idea", "--out", tmp_path / "run")
    assert (tmp_path / "run" / "checkpoints" / "step-000001").exists()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--recompute", "--recipe", "modern"]])
def test_two_ranks_give_the_losses_of_one_process(train, data, ideas, tmp_path, flags):
    variant = "mixer:shift=true+key-mix"
    expected = losses(train("alone", variant, *flags))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    words = ["train", "--data", data, *SHAPE, *STEP, "--plugin", ideas, "--variant", variant, "--out", tmp_path / "two"]
    command = [*launcher, "--nproc-per-node", 2, "-m", "depthroute", *words, *flags]
    subprocess.run(list(map(str, command)), env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=600)
    assert losses(tmp_path / "two") == pytest.approx(expected, abs=1e-4)
