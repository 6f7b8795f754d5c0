"""Usage: python -m depthroute.harness MODEL [FLAG...]

Runs lm-evaluation-harness on a model folder, a run folder or a name on the Hub. The flags are those of `lm_eval run`.
Without --tasks, it runs the papers' tasks.
"""

import importlib.util
import json
import re
import sys
from pathlib import Path

from . import _library

PAPER_TASKS = Path(__file__).with_name("paper_tasks.yaml")


def _model_of_run(run: str) -> str:
    """Its latest checkpoint: the link RUN/model may be stale in a copy."""
    import torch

    _library.load()
    try:
        return str(torch.ops.depthroute._model_of_run(run))
    except RuntimeError as error:
        sys.exit(f"depthroute: error: {error}")


def _has_tokenizer(model: str) -> bool:
    import torch

    _library.load()
    return bool(torch.ops.depthroute._has_tokenizer(model))


def main() -> None:
    model, *flags = sys.argv[1:] or ["--help"]
    if model in ("-h", "--help"):
        print(__doc__)
        return
    if model.startswith("-"):
        sys.exit(f"depthroute: error: name the model before '{model}'")
    if importlib.util.find_spec("lm_eval") is None:
        sys.exit("depthroute: error: the harness is not installed; run `pip install lm_eval transformers accelerate`")
    from lm_eval.__main__ import cli_evaluate

    if (Path(model) / "run.json").exists():
        model = _model_of_run(model)
    # transformers would make up an empty tokenizer, under which every text has no tokens and a perplexity of 1.
    names_tokenizer = any(re.search(r"""\btokenizer["']?\s*[=:]""", flag) for flag in flags)
    if Path(model).is_dir() and not names_tokenizer and not _has_tokenizer(model):
        sys.exit(
            f"depthroute: error: {model!r} has no tokenizer; name that of its data with --model_args tokenizer=NAME"
        )
    sys.argv[1:] = ["run", "--config", str(PAPER_TASKS), "--model_args", json.dumps({"pretrained": model}), *flags]
    cli_evaluate()


if __name__ == "__main__":
    main()
