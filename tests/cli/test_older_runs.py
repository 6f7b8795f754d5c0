"""Runs and studies that an earlier program left half done go on as it would have, whatever has been added since."""

import json
import shutil

import pytest


@pytest.fixture(autouse=True)
def unfinished(fixtures, tmp_path, monkeypatch):
    folder = shutil.copytree(fixtures / "formats", tmp_path / "formats")
    monkeypatch.chdir(folder)
    return folder / "unfinished"


def read(file):
    return json.loads(file.read_text())


def command(unfinished, name):
    return [*read(unfinished / "resumed.json")[name]["command"].split(), "--out", f"unfinished/{name}"]


def logs(folder):
    return {str(file.parent.relative_to(folder)): file.read_text() for file in folder.rglob("metrics.jsonl")}


def assert_resumes(depthroute, unfinished, name):
    before = logs(unfinished / name)
    assert "resuming" in depthroute(*command(unfinished, name)).stderr
    after = logs(unfinished / name)
    # The rows hold times, so these were not trained again.
    assert all(after[run].startswith(log) for run, log in before.items())
    rows = {run: map(json.loads, log.splitlines()) for run, log in after.items()}
    losses = {run: [row.get("loss", row.get("held_out_loss")) for row in rows[run] if row["step"] > 0] for run in rows}
    expected = read(unfinished / "resumed.json")[name]["losses"]
    assert losses == {run: pytest.approx(values, abs=1e-4) for run, values in expected.items()}


@pytest.mark.parametrize("name", ["run", "from", "study", "seconds"])
def test_it_resumes_to_the_recorded_losses(depthroute, unfinished, name):
    assert_resumes(depthroute, unfinished, name)


def test_stored_step_times_are_kept_and_only_a_new_row_is_timed(depthroute, unfinished):
    def step_times():
        return read(unfinished / "seconds" / "study.json")["runtime"]["step_seconds"]

    stored = step_times()
    words = [*command(unfinished, "seconds"), "--micro-batch", 1]
    depthroute(*words)
    assert step_times() == stored

    words += ["--variants", "delta@dtype=bfloat16"]
    depthroute(*words)
    extended = step_times()
    assert stored.items() <= extended.items() and len(extended) == len(stored) + 1
    assert depthroute(*words).stderr.count("already finished") == 5
    assert step_times() == extended


def edit_manifests(folder, edit):
    for file in [*folder.rglob("run.json"), *folder.rglob("study.json")]:
        manifest = read(file)
        edit(manifest)
        file.write_text(json.dumps(manifest))


def forget(manifest):
    """As if a setting, a runtime setting, a config key and a pathway's option had been added after it was written."""
    for section, key in [("settings", "clip"), ("runtime", "recompute"), ("backbone", "initializer_range")]:
        del manifest[section][key]
    if "variant" in manifest["settings"]:
        manifest["settings"]["variant"] = manifest["settings"]["variant"].replace(",gate=false", "")


@pytest.mark.parametrize("name", ["run", "study"])
def test_what_a_file_lacks_means_the_behaviour_from_before(depthroute, unfinished, name):
    edit_manifests(unfinished / name, forget)
    assert_resumes(depthroute, unfinished, name)


@pytest.mark.parametrize(
    ("name", "flags", "difference"),
    [
        ("run", ["--clip", 0.5], "--clip was 1.0, now 0.5."),
        ("study", ["--clip", 0.5], "--clip was 1.0, now 0.5."),
        ("run", ["--init-std", 0.1], "backbone.initializer_range was 0.02, now 0.1."),
        ("study", ["--init-std", 0.1], "backbone.initializer_range was 0.02, now 0.1."),
        ("run", ["--variant", "delta-block:blocks=2,gate=true+resformer-learnable"], "--variant was route:"),
    ],
)
def test_another_value_of_what_a_file_lacks_is_refused(refused, unfinished, name, flags, difference):
    edit_manifests(unfinished / name, forget)
    assert f"other settings or data: {difference}" in refused(*command(unfinished, name), *flags)


def test_a_runtime_setting_that_a_file_lacks_counts_as_before(depthroute, unfinished):
    edit_manifests(unfinished / "run", forget)
    assert "--recompute was false, now true" in depthroute(*command(unfinished, "run"), "--recompute").stderr


@pytest.mark.parametrize(("section", "label"), [("settings", "--later"), ("backbone", "backbone.later")])
def test_what_only_a_later_release_knows_is_refused(refused, unfinished, section, label):
    edit_manifests(unfinished / "run", lambda manifest: manifest[section].update(later=2))
    assert f"{label} was 2, now none" in refused(*command(unfinished, "run"))
