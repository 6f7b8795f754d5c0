"""`report`: the page in a real browser without a network, and what happens when it cannot be written."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

SMALL = ["--layers", 3, "--width", 32, "--heads", 2, "--batch", 4, "--length", 32, "--eval-tokens", 512, "--threads", 1]
MARKUP = "</script><b>&amp;<img src=x onerror=alert(1)>%{y}"


@pytest.fixture(scope="module")
def data(depthroute, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    parts = Path(argparse.__file__).read_text(encoding="utf-8").split("\n\n")
    rows = [{"text": text, "set": [MARKUP, "plain"][index % 2]} for index, text in enumerate(parts)]
    (folder / "text.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    depthroute("prepare", folder / "text.jsonl", "--out", folder / "data", "--vocab", 300, "--domain-field", "set")
    return folder / "data"


@pytest.fixture(scope="module")
def compare(data):
    return ["compare", "--data", data, *SMALL, "--steps", 12]


@pytest.fixture(scope="module")
def study(depthroute, compare, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "my <i>study é"
    result = depthroute(*compare, "--out", folder, "--variants", "delta", "resformer-learnable", "--seeds", 3)
    assert f"report: {folder}/report.html" in result.stderr
    return folder


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "copy", symlinks=True)


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert found, "these tests need Chromium, which `make test` installs"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def visit(browser):
    """Opens a page. The test then fails on any error, dialog or further request."""
    context = browser.new_context(offline=True)
    complaints = []

    def open_page(file, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.set_default_timeout(120_000)
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: (complaints.append(dialog), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
        page.goto(file.as_uri())
        assert complaints == []
        return drawn(page)

    yield open_page
    context.close()
    assert complaints == []


def drawn(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))


def traces(page, title):
    return figure(page, title).locator(".plot").evaluate("plot => plot.data")


def cells(page, selector):
    return [[text.strip() for text in row.split("\t")] for row in page.locator(f"{selector} tr").all_inner_texts()]


def read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


def content(file):
    text = file.read_text(encoding="utf-8")
    return json.loads(text.split('id="content">')[1].split("</script>")[0])


def losses(study, variant):
    """The training loss, by seed and step."""
    logs = [(study / variant / f"seed-{seed}" / "metrics.jsonl").read_text().splitlines() for seed in range(3)]
    return np.array([[row["loss"] for row in map(json.loads, log) if "loss" in row] for log in logs])


def test_a_study_shows_its_figures(visit, study):
    page = visit(study / "report.html")
    rows = read_json(study / "results.json")["variants"]
    titles = ["Loss", "Differences", "Cost", "Routing", "Diagnostics", "Mixing", "Gradients", "Settings"]
    assert page.locator("h2").all_inner_texts() == titles
    assert page.locator("section").first.get_attribute("id") == "verdict"
    assert page.locator(".plot").count() == page.locator(".plot:has(.trace, .hm)").count() > 20
    for row, shown in zip(rows, cells(page, "#verdict tbody"), strict=True):
        assert [*shown[:2], shown[4]] == [row["variant"], row["verdict"] or "–", f"{row['held_out_loss']:.4f}"]

    ours, theirs = losses(study, "delta"), losses(study, "baseline")
    band, mean = (trace for trace in traces(page, "Training loss") if trace["legendgroup"] == "delta")
    assert mean["x"] == [128 * step for step in range(1, 13)]
    assert mean["y"] == pytest.approx(ours.mean(0))
    assert band["y"] == pytest.approx([*ours.max(0), *ours.min(0)[::-1]])
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    assert traces(page, "During training")[0]["y"] == pytest.approx([*high, *low[::-1]], abs=1e-9)
    _, delta, _ = traces(page, "At the end")
    ends = [delta["x"][0] - delta["error_x"]["arrayminus"][0], delta["x"][0] + delta["error_x"]["array"][0]]
    assert ends == pytest.approx(rows[1]["interval"])
    assert [trace["x"] for trace in traces(page, "Training speed")] == [[row["tokens_per_second"]] for row in rows]
    readers = read_json(study / "delta" / "seed-0" / "diagnostics.json")["routing"]["readers"]
    assert traces(page, "delta: routing weights")[0]["z"] == [reader["weights"] for reader in readers]

    page.locator("#loss .legend").get_by_text("delta").click()
    assert [trace["visible"] for trace in traces(page, "Attention sink")] == [True, False, True]
    page.locator("#mixing select").select_option("resformer-learnable")
    history = (study / "resformer-learnable" / "seed-0" / "layers.jsonl").read_text().splitlines()
    own = [json.loads(line)["mixing"]["value_mix"]["own"][2] for line in history]
    assert traces(drawn(page), "resformer-learnable: value mix, own")[-1]["y"] == own


def test_results_from_the_old_rule_are_judged_anew(depthroute, visit, copy):
    results = read_json(copy / "results.json")
    verdicts = [row["verdict"] or "–" for row in results["variants"]]
    del results["margin"]
    for row in results["variants"][1:]:
        row["verdict"] = "one seed"
    (copy / "results.json").write_text(json.dumps(results))
    # Those runs have only their logs to show that a loss has turned upward.
    for run in (copy / run["folder"] for run in results["variants"][1]["runs"]):
        (run / "result.json").unlink()
        log = run / "metrics.jsonl"
        log.write_text('{"step": 1, "held_out_loss": 0.1}\n' + log.read_text())
    verdicts[1] = "withheld"
    depthroute("report", copy)
    assert [row[1] for row in cells(visit(copy / "report.html"), "#verdict tbody")] == verdicts


def test_names_stay_text_and_the_page_fits_a_phone(depthroute, visit, study, copy):
    results = read_json(copy / "results.json")
    for row, name, verdict in zip(results["variants"][1:], [MARKUP, "x" * 90], ["better", "worse"], strict=True):
        row.update(variant=name, verdict=verdict, reason=None)
    (copy / "results.json").write_text(json.dumps(results), encoding="utf-16")
    folder = copy.rename(copy.with_name(study.name))
    depthroute("report", folder)
    page = visit(folder / "report.html", width=375)
    assert page.locator("h1").inner_text() == study.name
    assert page.locator(".headline").inner_text() == f"{MARKUP} beats the baseline."
    assert page.locator(".details").inner_text() == f"{'x' * 90} is worse than the baseline."
    assert MARKUP in figure(page, "By domain").locator("th").all_inner_texts()
    assert page.locator(".annotation-text").first.text_content() == MARKUP
    plot = figure(page, "Training speed").locator(".plot")
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 0}])")
    assert plot.locator(".hovertext").text_content().startswith(MARKUP)
    assert page.locator("body :is(b, i, img)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.slow
def test_a_sweep_shows_best_rates_fits_and_diverged_runs(depthroute, visit, compare, tmp_path):
    sweep = ["--sweep", "lr=0.003,0.01,1e6", "width/heads=16/1,32/2,64/4"]
    depthroute(*compare, "--out", tmp_path, "--variants", "denseformer", "--seeds", 2, *sweep)
    results, page = read_json(tmp_path / "results.json"), visit(tmp_path / "report.html")
    assert [row[3].split()[0] for row in cells(page, "#verdict tbody")] == [
        str(row["lr"]) for row in results["best_rates"]
    ]
    assert "12 runs diverged" in page.locator("#verdict").inner_text()
    assert page.locator("#sweeps h3").all_inner_texts()[:4:2] == ["Loss by lr", "Loss by width/heads"]

    menu = page.get_by_label("The charts below show")
    menu.select_option("lr = 0.003, width = 32, heads = 2")
    at_width = [row for row in results["variants"] if row["point"]["width"] == 32 and row["variant"] == "denseformer"]
    assert traces(drawn(page), "Loss by lr")[1]["y"] == [row["held_out_loss"] for row in at_width]
    assert page.locator("#settings dt:text-is('hidden_size') + dd").text_content() == "32"
    curve = results["scaling"][0]["curves"][0]
    fitted, measured, *_ = page.locator("#scaling .plot").first.evaluate("plot => plot.data")
    assert measured["y"] == curve["held_out_loss"]
    floor, coefficient, exponent = (curve["fit"][key] for key in ("floor", "coefficient", "exponent"))
    assert fitted["y"] == pytest.approx(floor + coefficient * np.array(fitted["x"]) ** -exponent)
    menu.select_option("lr = 1000000, width = 32, heads = 2")
    assert drawn(page).locator("#loss").count() == 0


@pytest.mark.slow
def test_one_seed_claims_no_interval(depthroute, visit, compare, tmp_path):
    depthroute(*compare, "--out", tmp_path, "--variants", "svformer", "--seeds", 1)
    page = visit(tmp_path / "report.html")
    assert page.locator(".headline").inner_text() == "One seed cannot tell a difference from noise."
    assert "95% interval" not in cells(page, "#verdict thead")[0]
    assert [trace.get("fill") for trace in traces(page, "During training")] == [None]


def test_an_unfinished_run_shows_what_it_has(depthroute, visit, copy, tmp_path):
    run = copy / "delta" / "seed-1"
    shutil.rmtree(run / "checkpoints")
    lines = [line for line in (run / "metrics.jsonl").read_text().splitlines() if "grad_norm" in line]
    (run / "metrics.jsonl").write_text("\n".join(lines[:6])[:-20])
    result = depthroute("report", run, "--out", tmp_path / "a page.html")
    assert result.stdout == f"{tmp_path}/a page.html\n"
    page = visit(tmp_path / "a page.html")
    assert (
        page.locator(".headline").inner_text()
        == f"delta reached a training loss of {json.loads(lines[4])['loss']:.4f} after 640 tokens."
    )
    assert page.locator(".problem").all_inner_texts() == [
        "The run is unfinished, at step 5 of 12.",
        f"no diagnostics for {run}: it holds no model of its last step",
    ]
    assert traces(page, "Gradient norm")[0]["y"] == [json.loads(line)["grad_norm"] for line in lines[:5]]


def test_a_runs_diagnostics_are_inspects_and_follow_its_model(depthroute, refused, data, tmp_path):
    run, first = tmp_path / "run", shutil.copytree(data, tmp_path / "first")

    def train(folder, steps):
        depthroute("train", "--data", folder, "--out", run, *SMALL, "--variant", "attnres", "--steps", steps)

    def shown(*flags):
        depthroute("report", run, "--threads", 1, *flags)
        return content(run / "report.html")["rows"][0]

    train(first, 2)
    assert shown()["diagnostics"]["step"] == 2
    train(first, 202)
    moved = first.rename(tmp_path / "moved")
    assert shown()["diagnostics"] is None
    assert "report --data" in content(run / "report.html")["problems"][0]
    np.arange(200, dtype=np.uint16).tofile(tmp_path / "val.bin")
    assert "is not the data" in refused("report", run, "--data", tmp_path / "val.bin")
    row = shown("--data", moved)
    words = ["--data", moved, "--max-tokens", row["diagnostics"]["tokens"], "--threads", 1, "--json"]
    assert row["diagnostics"] == json.loads(depthroute("inspect", run, *words).stdout) | {"step": 202}
    assert shown() == row

    # 202 steps make 67 stretches of three, and one more.
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    steps = [step["loss"] for step in rows if "loss" in step]
    assert row["curves"]["loss"]["mean"] == pytest.approx([*np.reshape(steps[:-1], (67, 3)).mean(1), steps[-1]])


def test_a_study_outlives_a_failure_of_its_report(depthroute, refused, compare, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')  # without its packages
    python.chmod(0o755)
    environment = os.environ | {"DEPTHROUTE_PYTHON": str(python), "HOME": str(tmp_path)}
    out = tmp_path / "study"
    result = depthroute(*compare, "--out", out, "--variants", "delta", "--seeds", 1, "--json", env=environment)
    assert json.loads(result.stdout) == read_json(out / "results.json")
    assert "there is no new report" in result.stderr
    assert "pip install plotly" in refused("report", out, env=environment)
    assert list(out.glob("*report*")) == []


def test_bad_input_is_refused_and_spares_the_page(refused, copy, tmp_path):
    before = (copy / "report.html").read_bytes()
    assert "no run.json or study.json" in refused("report", tmp_path)
    assert "ends in .html" in refused("report", copy, "--out", copy / "results.json")
    assert "cannot write" in refused("report", copy, "--out", tmp_path / "absent" / "page.html")
    results = read_json(copy / "results.json")
    escaping = {"variant": "baseline", "runs": [{"seed": 0, "folder": "a/../../b"}]}
    for change, expected in [
        ({"format_version": 2}, "newer release"),
        ({"variants": []}, "list of rows"),
        ({"variants": [escaping]}, "outside the study"),
        ({"variants": [escaping | {"seed": 0, "folder": "a"}]}, "outside the study"),
        ({"variants": [{"variant": "baseline", "runs": [], "other_budgets": [escaping]}]}, "outside the study"),
    ]:
        (copy / "results.json").write_text(json.dumps(results | change))
        assert expected in refused("report", copy)
    (copy / "results.json").unlink()
    assert "has no results.json" in refused("report", copy)
    assert (copy / "report.html").read_bytes() == before


def test_a_study_of_mixes_shows_its_sets(depthroute, visit, data, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    shutil.copytree(data, tmp_path / name)
    words = ["--mix", f"{data}=1", f"{name}=2", "--variants", "delta", "baseline@mix=data=1", "--seeds", 1]
    depthroute("compare", *SMALL, "--steps", 4, "--out", "study", *words, cwd=tmp_path)
    page = visit(tmp_path / "study" / "report.html")
    assert cells(page, "#differences")[0] == ["Variant", "data", name, "mean of domains"]
    assert f"held-out tokens of {name}" in page.inner_text("#diagnostics")
    assert "held_out.mix.1.share" in page.text_content("#settings")
    # Training losses on other rows make no pairs.
    assert [trace["legendgroup"] for trace in traces(page, "During training")] == ["delta"]
