"""Streams the text and domain columns of an Arrow file, on disk or on the Hub.

It is either a stream, as `datasets` writes it, or a file with a footer, which is also called Feather.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from . import Request, ScriptError, Send
from .columns import ColumnSender, open_source, rows_per_batch


def open_batches(source: Any, name: str) -> tuple[Any, Iterable[Any]]:
    """The schema, and the batches."""
    start = source.read(6)
    source.seek(0)
    if start.startswith(b"FEA1"):
        raise ScriptError(f"{name} is in the first version of Feather, which is not Arrow; save it again")
    if start != b"ARROW1":
        stream = pa.ipc.open_stream(source)
        return stream.schema, stream
    file = pa.ipc.open_file(source)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


def run(request: Request, send: Send) -> None:
    sender = ColumnSender(request, send)
    with sender.explaining_failures("Arrow"):
        source = open_source(request, cache_type="readahead")
        schema, batches = open_batches(source, request["path"])
        sender.choose(schema)
        size = 0
        for whole in batches:
            batch = whole.select(sorted({schema.names.index(route[0]) for route in sender.routes}))
            # pyarrow takes a file's offsets on trust.
            batch.validate(full=True)
            rows = rows_per_batch(batch.num_rows, batch.nbytes)
            for first in range(0, batch.num_rows, rows):
                sender.send(batch.slice(first, rows), min(size, request["bytes"]))
            size += batch.nbytes
