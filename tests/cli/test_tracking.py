"""`--wandb`, with the official client offline or a stand-in for it, and the settings in TensorBoard."""

import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

SMALL = ["--data", "data", "--layers", 1, "--width", 16, "--heads", 2, "--vocab", 32, "--batch", 2, "--length", 8]
SMALL += ["--steps", 4, "--warmup", 1, "--schedule", "constant", "--threads", 1]
TRAIN = ["train", *SMALL, "--out", "run", "--wandb", "trials"]
COMPARE = ["compare", *SMALL, "--out", "study", "--wandb", "trials", "--variants", "delta", "--seeds", 1]
WARNING = "nothing more goes to Weights & Biases"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """The client finds no login, reports nothing, and knows no server but a local port that nobody listens on."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name in ("train", "val"):
        Path(f"data/{name}.bin").write_bytes(struct.pack("<400H", *random.Random(name).choices(range(32), k=400)))
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_")) or name == "NETRC"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "300")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


def records(file):
    """A .wandb file is a LevelDB log after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, content = 32768, file.read_bytes()
    at, payload = 7, b""
    while at + 7 <= len(content):
        length, kind = struct.unpack_from("<HB", content, at + 4)
        payload += content[at + 7 : at + 7 + length]
        at += 7 + length
        at += -at % block if -at % block < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(payload)
            payload = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def sent(folder):
    """For each time that the run was begun or resumed: its description, its rows and its exit code."""
    found = []
    for file in Path(folder).glob("wandb/offline-run-*/*.wandb"):
        every = list(records(file))
        rows = [values(record.history.item) for record in every if record.HasField("history")]
        run = next(record.run for record in every if record.HasField("run"))
        found.append((run, rows, next(record.exit.exit_code for record in every if record.HasField("exit"))))
    return sorted(found, key=lambda one: one[1][0]["step"])


def series(rows, key):
    return [(row["step"], row[key]) for row in rows if key in row]


def metrics(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def session_groups(folder):
    """The rows of TensorBoard's HParams tab."""
    events = EventMultiplexer().AddRunsFromDirectory(folder).Reload()
    backend = backend_context.Context(TBContext(data_provider=MultiplexerDataProvider(events, folder)))
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=[api_pb2.STATUS_UNKNOWN], slice_size=9)
    groups = list_session_groups.Handler(RequestContext(), backend, "", request).run().session_groups
    assert groups
    return groups


def test_a_run_is_logged_and_continued(depthroute):
    assert WARNING not in depthroute(*TRAIN, "--wandb", "team/trials").stderr
    depthroute(*TRAIN, "--steps", 6)
    (first, early, code), (second, late, _) = sent("run")
    assert (first.entity, first.project, first.display_name, first.run_group, code) == ("team", "trials", "run", "", 0)
    assert first.run_id == second.run_id
    config = values(second.config.update)
    assert [config[key] for key in ("variant", "steps", "shuffle", "backbone.hidden_size")] == ["baseline", 6, True, 16]
    assert series(early + late, "train/loss") == series(metrics("run"), "loss")
    assert series(early + late, "held_out/loss") == series(metrics("run"), "held_out_loss")
    assert "trials" not in Path("run/run.json").read_text()
    depthroute("train", *SMALL, "--out", "run", "--steps", 7)


def test_runs_that_share_their_first_steps_are_whole_and_apart(depthroute):
    words = ["--schedule", "wsd", "--sweep", "steps=5,10", "--variants", "baseline"]
    assert (
        "sharing the first"
        in depthroute("compare", *SMALL, "--out", "study", "--wandb", "p", "--seeds", 1, *words).stderr
    )
    for group in session_groups("study"):
        ((run, rows, _),) = sent(Path("study", group.name))
        assert run.display_name == f"baseline at steps={group.hparams['steps'].number_value:.0f}, seed 0"
        assert series(rows, "train/loss") == series(metrics(Path("study", group.name)), "loss")
    assert len({file.read_text() for file in Path("study").rglob("wandb-id")}) == 2


def test_a_study_is_a_group(depthroute):
    assert WARNING not in depthroute(*COMPARE).stderr
    runs = [sent(f"study/{name}/seed-0")[0][0] for name in ("baseline", "delta")]
    assert [(run.run_group, run.display_name) for run in runs] == [
        ("study", "baseline, seed 0"),
        ("study", "delta, seed 0"),
    ]
    assert runs[0].run_id != runs[1].run_id


def test_only_the_first_rank_logs():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port, "--nproc-per-node", 2]
    words = map(str, [sys.executable, *launch, "-m", "depthroute", *TRAIN])
    subprocess.run(list(words), env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    ((_, rows, _),) = sent("run")
    assert series(rows, "train/loss") == series(metrics("run"), "loss")


def test_ctrl_c_saves_the_run_and_sends_its_last_steps(program):
    words = map(str, [program, *TRAIN, "--steps", 10**7, "--eval-every", 1])
    with subprocess.Popen(list(words), stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if "held-out loss" in line and Path("run/wandb").exists())
        os.killpg(process.pid, signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == -signal.SIGINT
    assert "stopped and saved" in errors
    assert WARNING not in errors
    ((_, rows, code),) = sent("run")
    assert (series(rows, "train/loss"), code) == (series(metrics("run"), "loss"), 1)


def test_without_a_login_it_warns_once(depthroute, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    (warning,) = [line for line in depthroute(*COMPARE).stderr.splitlines() if WARNING in line]
    assert "login" in warning


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        (None, "pip install wandb"),
        ("import os; os._exit(3)", "ended without an answer"),
        ("import time; time.sleep(3600)", "gave no answer"),
    ],
    ids=["missing", "dead", "hanging"],
)
def test_a_broken_client_gives_one_warning(depthroute, monkeypatch, tmp_path, client, expected):
    venv.create("python", symlinks=True)
    if client:
        (next(Path("python").glob("lib/*/site-packages")) / "wandb.py").write_text(client)
    monkeypatch.setenv("DEPTHROUTE_PYTHON", str(tmp_path / "python" / "bin" / "python"))
    if "sleep" in str(client):
        monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.1")
    # More rows than a socket holds.
    errors = depthroute(*COMPARE, "--steps", 1500).stderr
    (warning,) = [line for line in errors.splitlines() if WARNING in line]
    assert expected in warning
    assert Path("study/results.json").exists()


def test_no_python_and_no_project(depthroute, refused, monkeypatch):
    monkeypatch.setenv("DEPTHROUTE_PYTHON", "/absent")
    assert "name of a project" in refused(*TRAIN, "--wandb", "")
    assert depthroute(*TRAIN).stderr.count(WARNING) == 1


def test_tensorboard_shows_the_settings(depthroute):
    depthroute("train", *SMALL, "--out", "runs/a", "--lr", 0.25, "--no-shuffle", "--freeze", "mlp")
    depthroute("train", *SMALL, "--out", "runs/b", "--variant", "delta")
    depthroute("train", *SMALL, "--out", "runs/b", "--variant", "delta", "--steps", 6)
    first, second = session_groups("runs")
    assert (first.name, second.name) == ("a", "b")
    assert first.hparams["lr"].number_value == 0.25
    assert first.hparams["freeze"].string_value == '["mlp"]'
    assert first.hparams["backbone.hidden_size"].number_value == 16
    assert (first.hparams["shuffle"].bool_value, second.hparams["shuffle"].bool_value) == (False, True)
    assert second.hparams["steps"].number_value == 6
    assert second.hparams["variant"].string_value == "delta"
    shown = {metric.name.tag: metric.value for metric in second.metric_values}
    assert shown["held_out/loss"] == pytest.approx(metrics("runs/b")[-1]["held_out_loss"])
