"""What a study's answer rests on: tuned rates, enough seeds, cost, the reference, and the files for a paper."""

import csv
import json
import re
import shutil
import xml.etree.ElementTree as ET

import numpy as np
import pytest

SMALL = ["--layers", 2, "--width", 16, "--heads", 2, "--vocab", 320, "--batch", 2, "--length", 16, "--threads", 1]


@pytest.fixture(scope="module")
def command(prepared_text):
    return ["compare", "--data", prepared_text, *SMALL, "--eval-tokens", 256, "--eval-every", 0]


@pytest.fixture(scope="module")
def tuned_command(command):
    words = ["--variants", "delta", "resformer", "svformer@lr=0.001", "--steps", 16, "--lr", 0.005, "--seeds", 2]
    return [*command, *words, "--tune", "pathway_lr,lr", "--cost"]


@pytest.fixture(scope="module")
def tuned(depthroute, tuned_command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    depthroute(*tuned_command, "--out", folder)
    return folder


def read(path):
    return json.loads(path.read_text())


def page_content(study):
    return json.loads(re.search(r'id="content">(.*?)</script>', (study / "report.html").read_text())[1])


def losses(row):
    return np.array([run["held_out_loss"] for run in row["runs"]])


def test_each_row_runs_at_rates_that_beat_their_neighbours_on_another_seed(tuned):
    results = read(tuned / "results.json")
    *searched, pinned = results["variants"]
    for row in searched:
        tried = {(trial["lr"], trial["pathway_lr"]): trial["held_out_loss"] for trial in row["trials"]}
        lr, pathway = min(tried, key=tried.get)
        assert (row["lr"], row["pathway_lr"], row["lr_at_edge"]) == (lr, pathway, False)
        neighbours = {(lr / 2, pathway), (lr * 2, pathway)} | (
            {(lr, pathway / 4), (lr, pathway * 4)} if pathway else set()
        )
        assert neighbours <= tried.keys()
        assert (pathway is not None) == (row["variant"] == "delta")
        seeds = {read(tuned / trial["folder"] / "run.json")["settings"]["seed"] for trial in row["trials"]}
        assert seeds.isdisjoint(results["seeds"])
        for run in row["runs"]:
            settings = read(tuned / run["folder"] / "run.json")["settings"]
            assert (settings["lr"], settings["pathway_lr"]) == (lr, pathway)
    assert (pinned["lr"], pinned["trials"]) == (0.001, [])
    with (tuned / "results.csv").open(newline="") as file:
        assert [float(line["lr"]) for line in csv.DictReader(file)] == [row["lr"] for row in results["variants"]]


def test_a_tuned_study_resumes_without_training(depthroute, tuned_command, tuned):
    before = read(tuned / "results.json")
    again = depthroute(*tuned_command, "--out", tuned)
    assert "held-out loss" not in again.stderr
    assert read(tuned / "results.json") == before
    assert again.stdout.startswith("\n".join(before["answer"]))


def test_cost_rests_on_whole_runs_of_the_baseline_at_its_rate(tuned):
    baseline, delta, *_ = read(tuned / "results.json")["variants"]
    budgets = {budget["steps"]: budget for budget in baseline["other_budgets"]}
    assert {8, 32} <= budgets.keys()
    for steps, budget in budgets.items():
        settings = read(tuned / budget["runs"][1]["folder"] / "run.json")["settings"]
        assert (settings["steps"], settings["lr"], settings["seed"]) == (steps, baseline["lr"], 1)
    times = np.array([[run["step_seconds"] for run in row["runs"]] for row in (baseline, delta)])
    assert len(set(times[0])) == 2
    cost = delta["cost"]
    assert cost["speed"] == pytest.approx(np.exp(np.log(times[0] / times[1]).mean()))
    assert cost["time_ratio"] == pytest.approx(cost["token_ratio"] * cost["speed"])
    assert cost["token_interval"][0] < cost["token_ratio"] < cost["token_interval"][1]


def test_seeds_are_added_until_the_intervals_are_narrow(depthroute, command, tmp_path):
    words = [*command, "--variants", "svformer", "--steps", 8, "--out", tmp_path, "--json"]

    def half_width(*more):
        result = depthroute(*words, *more)
        results = json.loads(result.stdout)
        return np.diff(results["variants"][1]["interval"])[0] / 2, len(results["seeds"]), result.stderr

    widths = {seeds: half_width("--seeds", seeds)[0] for seeds in (2, 3, 4)}
    for wanted in widths.values():
        enough = min(seeds for seeds, width in widths.items() if width <= wanted)
        assert half_width("--seeds", 1, "--precision", wanted * 1.001)[:2] == (widths[enough], enough)
    _, seeds, printed = half_width("--precision", 1e-9, "--max-seeds", 5)
    assert (seeds, "raise --max-seeds" in printed) == (5, True)


def test_each_seed_is_timed_anew_and_keeps_its_steps(depthroute, command, tmp_path):
    words = [*command, "--variants", "delta", "--seconds", 0.02, "--seeds", 2, "--out", tmp_path, "--json"]
    first = json.loads(depthroute(*words).stdout)["variants"]
    for row in first:
        assert len({run["step_seconds"] for run in row["runs"]}) == 2
        assert all(run["steps"] == max(1, round(0.02 / run["step_seconds"])) for run in row["runs"])
    for row in page_content(tmp_path)["rows"]:
        assert row["curves"]["held_out"]["mean"][-1] == pytest.approx(row["held_out_loss"])
    later = json.loads(depthroute(*words, "--seed", 1, "--seeds", 1).stdout)["variants"]
    assert [row["runs"] for row in later] == [row["runs"][1:] for row in first]


def test_a_report_sets_the_rows_against_another_as_compare_would(depthroute, refused, command, tmp_path):
    words = [*command, "--variants", "delta", "svformer", "--steps", 4, "--out", tmp_path, "--seeds", 2, "--json"]
    words += ["--sweep", "lr=0.001,0.003", "width/heads=16/2,32/4"]
    direct = json.loads(depthroute(*words, "--against", "delta").stdout)
    delta, baseline, svformer = direct["variants"][:3]
    assert (direct["against"], delta["variant"], baseline["variant"]) == ("delta", "delta", "baseline")
    assert svformer["difference"] == pytest.approx((losses(svformer) - losses(delta)).mean())

    stored = json.loads(depthroute(*words).stdout)
    depthroute("report", tmp_path, "--against", "delta")
    page = page_content(tmp_path)
    assert [row["interval"] for row in page["rows"]] == [row["interval"] for row in direct["variants"]]
    assert (page["results"]["answer"], page["results"]["trends"]) == (direct["answer"], direct["trends"])
    assert read(tmp_path / "results.json") == stored
    assert "baseline, delta, svformer" in refused("report", tmp_path, "--against", "detla")


def test_fine_tuning_shows_where_it_began(depthroute, prepared_text, tuned, tmp_path):
    model = tuned / read(tuned / "results.json")["variants"][0]["runs"][0]["folder"]
    words = ["--from", model, "--data", prepared_text, "--batch", 2, "--length", 16, "--eval-tokens", 256, "--steps", 4]
    start = read(model / "result.json")["validations"][-1]["held_out_loss"]
    printed = depthroute("compare", *words, "--variants", "delta", "--seeds", 2, "--lr", 1, "--out", tmp_path / "a")
    baseline, delta = read(tmp_path / "a" / "results.json")["variants"]
    assert [baseline["start_loss"], delta["start_loss"]] == pytest.approx([start, start], abs=1e-3)
    assert "Fine-tuning did not lower the held-out loss of the baseline" in printed.stdout
    assert delta["verdict"] == "withheld"
    assert f"({baseline['start_loss']:.4f} at step 0)" in depthroute("train", *words, "--out", tmp_path / "b").stdout


def test_an_export_has_each_seed_and_keeps_names_as_text(depthroute, refused, tuned, tmp_path):
    study = shutil.copytree(tuned, tmp_path / "study", symlinks=True)
    results = read(study / "results.json")
    row = results["variants"][1]
    row["variant"] = r"_a$\frac$|<b>&%"
    (study / "results.json").write_text(json.dumps(results))
    out = tmp_path / "for paper"
    printed = depthroute("report", study, "--export", out).stdout.splitlines()
    assert sorted(printed[1:]) == sorted(map(str, out.iterdir()))
    for name in ["differences", "held-out-loss", "training-loss", "speed", "cost"]:
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert row["variant"] in ET.parse(out / f"{name}.svg").getroot().itertext()
    assert len(ET.parse(out / "differences.svg").findall(".//*[@id='seeds-0']//{*}use")) == 2
    mean, deviation = f"{losses(row).mean():.4f}", f"{losses(row).std(ddof=1):.4f}"
    markdown, latex = ((out / f"results.{kind}").read_text() for kind in ["md", "tex"])
    assert r"| \_a\$\\frac\$\|\<b\>\&% |" in markdown
    assert f"| {mean} ± {deviation} |" in markdown
    assert r"\_a\$\textbackslash{}frac\$\textbar{}\textless{}b\textgreater{}\&\% &" in latex
    assert rf"& {mean} $\pm$ {deviation} &" in latex
    assert "must name a folder" in refused("report", study, "--export", out / "results.md")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--tune", "warmup"], "--tune takes lr, pathway-lr or both"),
        (["--tune", "lr", "--sweep", "lr=0.1,0.2"], "--tune and --sweep both set lr"),
        (["--tune", "lr", "--lr", 0], "must be above 0"),
        (["--tune", "pathway-lr"], "--tune pathway-lr has no effect"),
        (["--cost", "--seconds", 0.01], "--cost needs a budget of steps or tokens"),
        (["--max-seeds", 5], "only with --precision"),
        (["--precision", 0.1, "--max-seeds", 2], "below the 3 of --seeds"),
        (["--against", "delta"], "is not a row of this study"),
    ],
)
def test_what_cannot_work_is_refused_before_training(refused, command, tmp_path, words, expected):
    assert expected in refused(*command, "--variants", "svformer", "--out", tmp_path / "study", *words)
    assert not (tmp_path / "study").exists()
