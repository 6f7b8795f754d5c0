"""`train` and `compare` on several ranks, which talk over this machine's loopback or a test's own virtual network."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

MODULE = [sys.executable, "-m", "depthroute"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
SHAPE = ["--layers", 2, "--width", 32, "--heads", 2, "--dtype", "float32", "--device", "cpu", "--threads", 1]
# Neither two nor four ranks divide the batch, and validation takes three passes.
STEP = ["--batch", 5, "--length", 32, "--eval-tokens", 4200]
ERROR = "depthroute: error: "


@pytest.fixture(scope="module")
def data(prepared_text):
    return prepared_text


@pytest.fixture
def train(data):
    return ["train", "--data", data, *SHAPE, *STEP, "--variant", "delta", "--steps", 12, "--eval-every", 6]


@pytest.fixture
def long_train(train):
    return [*train, "--steps", 60, "--eval-every", 30, "--save-every", 7]


@pytest.fixture
def compare(data):
    return ["compare", "--data", data, *SHAPE, *STEP, "--variants", "delta", "--seeds", 2, "--steps", 6, "--json"]


@pytest.fixture
def start():
    """Starts a process, and ends it with the test at the latest."""
    with contextlib.ExitStack() as stack:

        def begin(words, **environment):
            environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | {k: str(v) for k, v in environment.items()}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(list(map(str, words)), env=environment, **pipes))
            stack.callback(process.send_signal, signal.SIGCONT)
            stack.callback(process.terminate)
            return process

        yield begin


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def finish(process):
    output, errors = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def succeeded(process):
    result = finish(process)
    assert result.returncode == 0, result.stderr
    return result


def torchrun(start, count, words, *options):
    place = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return start([*TORCHRUN, *place, "--nproc-per-node", count, *options, "-m", "depthroute", *words])


def start_ranks(start, *commands, **environment):
    """As torchrun would on one machine, but with a command for each rank, and nothing that ends one with another."""
    count = len(commands)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return [
        start([*MODULE, *words], RANK=rank, LOCAL_RANK=rank, **shared, **environment)
        for rank, words in enumerate(commands)
    ]


def the_error(processes):
    results = list(map(finish, processes))
    lines = [line for result in results for line in result.stderr.splitlines() if line.startswith(ERROR)]
    assert [result.returncode for result in results] == [1] * len(results), results
    assert len(lines) == 1, results
    assert not any("Traceback" in result.stderr or "frame #" in result.stderr for result in results), results
    return lines[0]


@contextlib.contextmanager
def held_after(pid, run, rows):
    """Holds a rank, and so the job, for each look at its progress, so that it cannot finish before the test acts."""
    log = run / "metrics.jsonl"
    for _ in range(30_000):
        os.kill(pid, signal.SIGSTOP)
        if log.exists() and log.read_text().count("\n") >= rows:
            break
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.01)
    else:
        pytest.fail(f"{run} never reached row {rows}")
    yield
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)


def metrics(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def assert_same_losses(run, other, tolerance=1e-4):
    assert metrics(run) == [pytest.approx(row, rel=tolerance) for row in metrics(other)]


def test_without_torchrun_the_module_is_the_program(depthroute, start):
    words = ["info", "--preset", "tiny"]
    assert succeeded(start([*MODULE, *words])).stdout == depthroute(*words).stdout


@pytest.mark.parametrize(
    ("count", "variant"),
    [
        (2, "delta"),
        pytest.param(2, "mudd+value-embedding", marks=pytest.mark.slow),
        pytest.param(4, "delta", marks=pytest.mark.slow),
        pytest.param(2, "resformer-plus+delta-block", marks=pytest.mark.slow),
        pytest.param(4, "resformer-plus+delta-block", marks=pytest.mark.slow),
    ],
)
def test_ranks_give_the_losses_of_one_process(depthroute, start, train, tmp_path, count, variant):
    words = [*train, "--variant", variant, "--json"]
    alone = json.loads(depthroute(*words, "--out", tmp_path / "alone").stdout)
    result = succeeded(torchrun(start, count, [*words, "--micro-batch", 1, "--recompute", "--out", tmp_path / "run"]))
    assert_same_losses(tmp_path / "run", tmp_path / "alone")
    assert json.loads(result.stdout)["held_out_loss"] == pytest.approx(alone["held_out_loss"], rel=1e-5)
    assert result.stderr.count("step 12: held-out loss") == 1
    rows = [json.loads((tmp_path / name / "held_out_losses.json").read_text())["parts"][0] for name in ("run", "alone")]
    assert rows[0]["losses"] == pytest.approx(rows[1]["losses"], rel=1e-4)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["runtime"]["ranks"] == count


def test_ranks_give_the_losses_of_one_process_under_the_modern_recipe(depthroute, start, train, tmp_path):
    words = [*train, "--recipe", "modern", "--warmup", 2, "--out"]
    depthroute(*words, tmp_path / "alone", "--steps", 18)
    for steps in (12, 18):
        succeeded(torchrun(start, 2, [*words, tmp_path / "run", "--steps", steps]))
    assert_same_losses(tmp_path / "run", tmp_path / "alone")


def test_a_job_survives_a_signal_and_a_dead_rank(depthroute, start, long_train, tmp_path):
    run = tmp_path / "run"
    # Rank 1 stands for another machine, which has no such folder.
    commands = [*long_train, "--out", run], [*long_train, "--out", tmp_path / "unshared"]
    ranks = start_ranks(start, *commands)
    with held_after(ranks[1].pid, run, 3):
        ranks[1].terminate()
    first, second = map(finish, ranks)
    assert (first.returncode, second.returncode) == (-signal.SIGTERM, -signal.SIGTERM), (first, second)
    assert "stopped and saved" in first.stderr and not second.stderr
    stopped_at = metrics(run)[-1]["step"]
    assert (run / "checkpoints" / f"step-{stopped_at:06}").is_dir()

    ranks = start_ranks(start, *commands)
    with held_after(ranks[1].pid, run, stopped_at + 10):
        ranks[1].kill()
    assert "resumes from the last checkpoint" in the_error(ranks[:1])

    assert "the number of ranks was 2, now 1" in depthroute(*commands[0]).stderr
    depthroute(*long_train, "--out", tmp_path / "alone")
    assert_same_losses(run, tmp_path / "alone", 1e-3)
    assert not (tmp_path / "unshared").exists()


def test_the_program_itself_joins_a_job(depthroute, program, start, train, tmp_path):
    place = ["--master-addr", "127.0.0.1", "--master-port", free_port(), "--nproc-per-node", 2]
    words = [*TORCHRUN, *place, "--no-python", program, *train, "--out", tmp_path / "run"]
    assert succeeded(start(words)).stdout.count("trained") == 1
    assert json.loads((tmp_path / "run" / "run.json").read_text())["runtime"]["ranks"] == 2
    depthroute(*train, "--out", tmp_path / "alone")
    assert_same_losses(tmp_path / "run", tmp_path / "alone")


def test_a_rank_without_python_says_so(refused, train, tmp_path):
    environment = os.environ | {"RANK": "0", "WORLD_SIZE": "2", "DEPTHROUTE_PYTHON": str(tmp_path / "absent")}
    assert "set DEPTHROUTE_PYTHON" in refused(*train, "--out", tmp_path / "run", env=environment)


def test_ranks_on_the_same_cores_divide_them(depthroute, start, data, tmp_path):
    def threads(run):
        return json.loads((run / "run.json").read_text())["runtime"]["threads"]

    words = ["train", "--data", data, *SHAPE[:-2], *STEP, "--steps", 1, "--out"]
    depthroute(*words, tmp_path / "alone")
    for process in start_ranks(start, *2 * [[*words, tmp_path / "run"]]):
        succeeded(process)
    assert threads(tmp_path / "run") == max(1, threads(tmp_path / "alone") // 2)


def test_ranks_that_disagree_are_refused(start, train, data, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    tokens = next(other.rglob("*train*.bin"))
    tokens.write_bytes(tokens.read_bytes()[:-4] + bytes(4))
    words = [*train, "--out", tmp_path / "run", "--lr", 0.001]
    changed = [other if word == data else word for word in words]
    error = the_error(start_ranks(start, words, [*changed, "--lr", 0.002, "--save-every", 3]))
    assert "rank 1: the ranks disagree" in error
    assert "--lr is 0.002, but on rank 0 0.001" in error and "--save-every is 3" in error
    assert "data.train.fingerprint is" in error
    assert not (tmp_path / "run").exists()


def losses(result):
    return [[run["held_out_loss"] for run in row["runs"]] for row in json.loads(result.stdout)["variants"]]


def test_compare_spreads_its_runs(depthroute, start, compare, tmp_path):
    first, second = map(succeeded, start_ranks(start, *[[*compare, "--out", tmp_path / "study"]] * 2))
    assert losses(first) == losses(depthroute(*compare, "--out", tmp_path / "alone"))
    assert "run 1/4" in first.stderr and "run 2/4" not in first.stderr
    assert not second.stdout and not second.stderr


@pytest.mark.slow
def test_ranks_tune_weigh_cost_and_add_seeds_as_one_process_does(depthroute, start, compare, tmp_path):
    words = [*compare, "--lr", 0.01, "--tune", "lr", "--cost", "--precision", 1e-9, "--max-seeds", 3]
    first, _ = map(succeeded, start_ranks(start, *[[*words, "--out", tmp_path / "study"]] * 2))
    assert losses(first) == losses(depthroute(*words, "--out", tmp_path / "alone"))
    assert len(losses(first)[0]) == 3


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_a_study(start, compare, tmp_path):
    ranks = start_ranks(start, *[[*compare, "--steps", 100_000, "--out", tmp_path]] * 2)
    with held_after(ranks[1].pid, tmp_path / "delta" / "seed-0", 3):
        ranks[1].terminate()
    assert [finish(rank).returncode for rank in ranks] == [-signal.SIGTERM] * 2
    assert (tmp_path / "delta" / "seed-0" / "model").is_dir()
    assert not list(tmp_path.glob("*/seed-1"))


@pytest.mark.slow
def test_compare_refuses_folders_that_are_not_shared(start, compare, tmp_path):
    words = [*compare[:-3], "--seconds", 0.1]
    ranks = start_ranks(start, [*words, "--out", tmp_path / "here"], [*words, "--out", tmp_path / "there"])
    assert "rank 1 does not see rank 0's --out" in the_error(ranks)


@pytest.mark.slow
def test_an_error_on_every_rank_is_printed_once(start, train, tmp_path):
    ranks = start_ranks(start, *[[*train, "--batch", 1, "--out", tmp_path]] * 2)
    assert "--batch 1 has fewer rows than there are ranks (2)" in the_error(ranks)


@pytest.mark.slow
def test_a_frozen_rank_ends_the_job(start, long_train, tmp_path):
    ranks = start_ranks(start, *[[*long_train, "--out", tmp_path]] * 2, DEPTHROUTE_RANK_TIMEOUT=3)
    with held_after(ranks[1].pid, tmp_path, 3):
        assert "rank 1 has given no sign of life for 3 s" in the_error(ranks[:1])


@pytest.mark.slow
def test_torchrun_restarts_a_job_to_the_same_bits(start, long_train, tmp_path):
    words = [*long_train, "--dtype", "bfloat16"]
    succeeded(torchrun(start, 2, [*words, "--out", tmp_path / "unbroken"]))
    job = torchrun(start, 2, [*words, "--out", tmp_path / "run"], "--max-restarts", 1)
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children")
    while len(workers := children.read_text().split()) < 2:
        assert job.poll() is None
        time.sleep(0.1)
    with held_after(int(workers[1]), tmp_path / "run", 10):
        os.kill(int(workers[1]), signal.SIGKILL)
    assert "resuming" in succeeded(job).stderr
    assert metrics(tmp_path / "run") == metrics(tmp_path / "unbroken")


@pytest.mark.slow
def test_the_estimate_of_memory_is_near_the_measure(depthroute, start, train, tmp_path):
    def peak(name, flags):
        words = [*train, *flags, "--steps", 2, "--eval-every", 0, "--json", "--out", tmp_path / name]
        first, _ = map(succeeded, start_ranks(start, words, words))
        return json.loads(first.stdout)["peak_memory_bytes"]

    flags = ["--layers", 8, "--width", 512, "--vocab", 8192, "--dtype", "bfloat16", "--device", "cpu"]
    flags += ["--heads", 8, "--batch", 4, "--micro-batch", 1, "--length", 32]
    estimate = json.loads(depthroute("info", "--preset", "tiny", *flags, "--ranks", 2, "--json").stdout)["training"]
    assert peak("large", flags) - peak("empty", []) == pytest.approx(estimate["native"]["total_bytes"], rel=0.2)


@pytest.mark.slow
def test_ctrl_c_on_torchrun_saves(start, train, tmp_path):
    job = torchrun(start, 2, [*train, "--steps", 1_000_000, "--eval-every", 0, "--save-every", 0, "--out", tmp_path])
    with held_after(job.pid, tmp_path, 3):
        job.send_signal(signal.SIGINT)
    assert finish(job).stderr.count("stopped and saved") == 1
    assert (tmp_path / "checkpoints" / f"step-{metrics(tmp_path)[-1]['step']:06}").is_dir()


@pytest.fixture
def machines():
    """Two network namespaces of the test's own, with the addresses 10.77.0.1 and 10.77.0.2 on a link named `wire`."""
    names = [f"depthroute-{os.getpid()}-{number}" for number in (1, 2)]
    if shutil.which("ip") is None:
        pytest.skip("iproute2 is not installed")
    with contextlib.ExitStack() as stack:

        def ip(*words):
            result = subprocess.run(["ip", *words], capture_output=True, text=True, check=False)
            if result.returncode != 0:
                pytest.skip(f"cannot make network namespaces here: {result.stderr.strip()}")

        for name in names:
            ip("netns", "add", name)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        ip("link", "add", "wire", "netns", names[0], "type", "veth", "peer", "wire", "netns", names[1])
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield [["ip", "netns", "exec", name] for name in names]


@pytest.mark.slow
def test_two_machines_train_as_one(depthroute, machines, start, train, tmp_path):
    place = ["--nnodes", 2, "--master-addr", "10.77.0.1", "--master-port", 29500]
    jobs = [
        start(
            [*enter, *TORCHRUN, *place, "--node-rank", node, "-m", "depthroute", *train, "--out", tmp_path / f"{node}"],
            GLOO_SOCKET_IFNAME="wire",
        )
        for node, enter in enumerate(machines)
    ]
    first, second = map(succeeded, jobs)
    assert "trained" in first.stdout and not second.stdout
    depthroute(*train, "--out", tmp_path / "alone")
    assert_same_losses(tmp_path / "0", tmp_path / "alone")
    assert not (tmp_path / "1").exists()


@pytest.mark.slow
def test_a_cut_network_ends_both_machines_ranks(machines, start, long_train, tmp_path):
    shared = {"MASTER_ADDR": "10.77.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "wire"}
    ranks = [
        start([*enter, *MODULE, *long_train, "--out", tmp_path], RANK=rank, DEPTHROUTE_RANK_TIMEOUT=3, **shared)
        for rank, enter in enumerate(machines)
    ]
    with held_after(ranks[1].pid, tmp_path, 3):
        subprocess.run([*machines[1], "ip", "link", "set", "wire", "down"], check=True)
    assert "rank 1 has given no sign of life" in the_error(ranks[:1])
    assert "the store at MASTER_ADDR has given no sign of life" in the_error(ranks[1:])
