"""The real lm-evaluation-harness, on local task files, against the program's own answers."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from transformers import AutoModelForCausalLM

from depthroute.harness import PAPER_TASKS

QUESTIONS = [
    {"question": "the cat", "choices": ["sat", "is a dog"], "answer": 0},
    {"question": "one and one make", "choices": ["two", "no"], "answer": 1},
]


def write_task(folder, name, **fields):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in QUESTIONS))
    files = {"data_files": {"test": str(folder / "rows.jsonl")}}
    task = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test", **fields}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(task))


def test_the_harness_gets_the_programs_scores_and_text(depthroute, model, tmp_path):
    variant, tasks = tmp_path / "a, b=c", tmp_path / "tasks"
    # Without ids that the tokenizer lacks, which only the program would rule out.
    stock = AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    stock.resize_token_embeddings(36)
    stock.save_pretrained(model)
    (tmp_path / "train.bin").write_bytes(bytes([1, 0, 2, 0] * 20))
    one_step = ["--data", tmp_path / "train.bin", "--steps", 1, "--batch", 1, "--length", 8, "--trust-tokens"]
    depthroute("train", "--from", model, "--variant", "delta-block+svformer", *one_step, "--out", variant)
    (variant / "model").unlink()  # as some ways of copying a run do
    tasks.mkdir()
    shared = {"doc_to_text": "question", "doc_to_target": "answer"}
    write_task(tasks, "choose", output_type="multiple_choice", doc_to_choice="choices", **shared)
    write_task(
        tasks,
        "write",
        output_type="generate_until",
        generation_kwargs={"until": ["\n\n\n"], "max_gen_toks": 4, "do_sample": False},
        doc_to_text="question",
        doc_to_target="question",
    )
    flags = ["--tasks", tasks, "--log_samples", "--output_path", tmp_path / "out", "--model_args", "dtype=float32"]
    result = subprocess.run(
        [sys.executable, "-m", "depthroute.harness", variant, *flags],
        env=os.environ | {"HF_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr

    def samples(task):
        [file] = (tmp_path / "out").rglob(f"samples_{task}_*.jsonl")
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        assert len(rows) == len(QUESTIONS)
        return rows

    def total(text):
        reply = depthroute("score", variant, "--input", "-", "--dtype", "float32", input=json.dumps({"text": text}))
        return sum(json.loads(reply.stdout)["logprobs"])

    for sample in samples("choose"):
        question, choice = sample["doc"]["question"], sample["doc"]["choices"][1]
        assert float(sample["filtered_resps"][1][0]) == pytest.approx(
            total(f"{question} {choice}") - total(question), abs=1e-3
        )
    for sample in samples("write"):
        greedy = ["--max-tokens", 4, "--temperature", 0, "--dtype", "float32"]
        text = depthroute("generate", variant, "--prompt", sample["doc"]["question"], *greedy).stdout
        assert sample["filtered_resps"][0] + "\n" == text


@pytest.mark.slow
def test_the_harness_knows_the_papers_tasks():
    from lm_eval.tasks import TaskManager

    names = yaml.safe_load(PAPER_TASKS.read_text())["tasks"]
    assert len(names) == 9
    assert set(names) <= set(TaskManager().all_tasks)


def test_a_model_without_a_tokenizer_is_refused(model):
    (model / "tokenizer.json").unlink()
    result = subprocess.run(
        [sys.executable, "-m", "depthroute.harness", model], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "has no tokenizer" in result.stderr
