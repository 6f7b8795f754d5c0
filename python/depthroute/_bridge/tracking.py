"""Passes runs on to Weights & Biases. A request holds events, and one without any is the last.

The events of a run are `begin` (folder, name, config), any number of `scalars` (step, scalars), and `end` (failed).
"""

import os
import secrets
import signal
from pathlib import Path

from . import Request, Send

# A signal that stops training must leave this process to send the last steps. It still ends with its parent.
os.setsid()
signal.signal(signal.SIGTERM, lambda *_: None)

import wandb  # noqa: E402


def run_id(folder: Path) -> str:
    """Kept with the run, so that a resumed run has the same one, and a run begun afresh has another."""
    file = folder / "wandb-id"
    stored = file.read_text().strip() if file.exists() else ""
    if not stored:
        stored = secrets.token_hex(8)
        file.write_text(stored + "\n")
    return stored


def begin(event: Request, request: Request) -> None:
    entity, _, project = request["project"].rpartition("/")
    folder = Path(event["folder"]).absolute()
    # A study's runs need their own names, whatever the environment says.
    name = event["name"] if request["group"] else os.environ.get("WANDB_NAME") or event["name"]
    started = wandb.init(
        entity=entity or None,
        project=project,
        group=os.environ.get("WANDB_RUN_GROUP") or request["group"] or None,
        name=name,
        id=run_id(folder),
        resume="allow",
        dir=os.environ.get("WANDB_DIR") or folder,
        config=event["config"],
        allow_val_change=True,
        # This process's output and code are not the user's.
        settings=wandb.Settings(console="off", program="depthroute", save_code=False, disable_git=True),
    )
    # The client's own step may not go back, and ours does when a run resumes from an earlier checkpoint.
    started.define_metric("*", step_metric="step")


def run(request: Request, _send: Send) -> None:
    for event in request["events"]:
        if event["kind"] == "begin":
            begin(event, request)
        elif event["kind"] == "scalars":
            wandb.log({"step": event["step"], **dict(event["scalars"])})
        else:
            wandb.finish(exit_code=int(event["failed"]))
    if not request["events"]:
        wandb.teardown()
