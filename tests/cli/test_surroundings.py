"""The commands among odd paths, read-only folders and closed pipes."""

import json
import os
import shutil
import signal
import subprocess

import pytest

ROW = '{"text": "the thin man"}\n'
TEXT = "".join(f"the man in room {'a' * (n % 7)} ran. then {'in' * (n % 5)} an end.\n" for n in range(200))
TRAINING = ["--steps", 2, "--batch", 2, "--length", 8, "--threads", 1]


def contents(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture
def home(depthroute, model, tmp_path):
    """A folder with an odd name, which holds a model, data and a run."""
    folder = tmp_path / "Zoë's 模型 (v2) [100%]"
    shutil.copytree(model, folder / "my modèl")
    (folder / "été 1.txt").write_text(TEXT)
    (folder / "mes réglages.toml").write_text('from = "my modèl"\ndata = "les données"\n', encoding="utf-8")
    depthroute("prepare", folder / "été 1.txt", "--tokenizer", folder / "my modèl", "--out", folder / "les données")
    depthroute("train", "--config", "mes réglages.toml", "--out", "бег 1", *TRAINING, cwd=folder)
    return folder


def test_a_study_under_spaces_and_other_scripts(depthroute, home):
    study = home / "étude 1"
    words = ["--from", home / "бег 1", "--data", home / "les données", "--variants", "delta", "--seeds", 1, *TRAINING]
    results = json.loads(depthroute("compare", *words, "--out", study, "--json").stdout)
    assert results["best_run"].startswith(str(study))
    assert (study / "report.html").is_file()
    assert len(json.loads(depthroute("score", results["best_run"], "--input", "-", input=ROW).stdout)["logprobs"]) > 1


@pytest.fixture
def bound_by_permissions():
    """The words that run a command so that file permissions hold for it, as they do not for root."""
    if os.geteuid() != 0:
        return []
    words = ["setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-dac_override"]
    if not shutil.which("setpriv") or subprocess.run([*words, "true"], check=False).returncode != 0:
        pytest.skip("root cannot give up its right to write here")
    return words


def test_read_only_models_runs_and_data_are_only_read(program, bound_by_permissions, home, tmp_path):
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    assert subprocess.run([*bound_by_permissions, "touch", home / "x"], capture_output=True, check=False).returncode
    before = contents(home)
    model, run, data = home / "my modèl", home / "бег 1", home / "les données"
    for words in [
        ["score", model, "--input", "-"],
        ["generate", run, "--prompt", "the", "--max-tokens", 2],
        ["eval", run, "--data", data],
        ["inspect", model, "--data", data],
        ["convert", model, "--variant", "delta", "--out", tmp_path / "converted"],
        ["train", "--from", model, "--data", data, "--out", tmp_path / "run", *TRAINING],
        ["report", run, "--data", data, "--out", tmp_path / "report.html"],
    ]:
        command = [*bound_by_permissions, program, *map(str, words)]
        result = subprocess.run(command, input=ROW, capture_output=True, encoding="utf-8", check=False)
        assert result.returncode == 0, result.stderr
    assert contents(home) == before
    # The copies do not inherit the permissions.
    assert all(file.stat().st_mode & 0o200 for file in (tmp_path / "converted").iterdir())
    subprocess.run(["chmod", "-R", "u+w", home], check=True)


@pytest.mark.parametrize("words", [["score"], ["generate", "--max-tokens", "1"], ["tokenize"]], ids=lambda w: w[0])
def test_a_reader_that_leaves_early_ends_the_command_quietly(program, model, tmp_path, words):
    rows = tmp_path / "rows.jsonl"
    rows.write_text(ROW * 20_000)  # more output than a pipe holds
    command = [program, *words, model, "--input", rows]
    # Python ignores SIGPIPE, and without restore_signals the program inherits that.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, restore_signals=False) as process:
        assert json.loads(process.stdout.readline())["tokens"]
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize(
    ("given", "spins"), [({}, 1000), ({"GOMP_SPINCOUNT": "77"}, 77), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)]
)
def test_idle_threads_spin_only_briefly_unless_told_otherwise(depthroute, given, spins):
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    result = depthroute("--version", env=inherited | given | {"OMP_DISPLAY_ENV": "VERBOSE"})
    assert f"GOMP_SPINCOUNT = '{spins}'" in result.stderr
