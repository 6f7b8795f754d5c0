"""Passes runs on to Weights & Biases. A request holds events, and one without any is the last.

The events of a run are `begin` (id_file, name, config), any number of `scalars` (step, scalars), and `end` (failed).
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


def begin(event: Request, request: Request) -> None:
    entity, _, project = request["project"].rpartition("/")
    id_file = Path(event["id_file"]).absolute()
    stored_id = id_file.read_text().strip() if id_file.exists() else ""
    # A study's runs need their own names, whatever the environment says.
    name = event["name"] if request["group"] else os.environ.get("WANDB_NAME") or event["name"]
    started = wandb.init(
        entity=entity or None,
        project=project,
        group=os.environ.get("WANDB_RUN_GROUP") or request["group"] or None,
        name=name,
        id=stored_id or secrets.token_hex(8),
        resume="allow",
        dir=os.environ.get("WANDB_DIR") or id_file.parent,
        config=event["config"],
        allow_val_change=True,
        # This process's output and code are not the user's.
        settings=wandb.Settings(console="off", program="depthroute", save_code=False, disable_git=True),
    )
    if not stored_id and not started.disabled:
        id_file.write_text(started.id + "\n")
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
