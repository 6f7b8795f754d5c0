"""Streams the text and domain columns of a Parquet file, on disk or on the Hub.

The first message is {"rows": N}. Each later one is a batch: its number of rows, then for each column the rows + 1
offsets of its strings and their bytes. Numbers are int64, and a null is an empty string.
"""

import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from . import Request, ScriptError, Send

BATCH_BYTES = 4 << 20
MOST_BATCH_ROWS = 8192
MOST_DOWNLOADS = 8
LARGEST_WHOLE_GROUP = 32 << 20
FLAGS = ("--text-field", "--domain-field")
READING = {"pre_buffer": False, "page_checksum_verification": True}


def holds_strings(kind: Any) -> bool:
    kinds = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in kinds or pa.types.is_null(kind)


def find_column(schema: Any, field: str, flag: str, name: str) -> list[str]:
    """The names that lead to a column: `meta.source` is a column of that name, or else a field of the struct `meta`."""
    route = [field] if field in schema.names else field.split(".")
    kind = pa.struct(list(schema))
    for part in route:
        present = [child.name for child in kind] if pa.types.is_struct(kind) else []
        if part not in present:
            has = ", ".join(f"'{other[:40]}'" for other in present[:12]) or f"a {kind} on the way"
            raise ScriptError(f"{name}: no column '{field}' (it has {has}); choose one with {flag}")
        kind = kind.field(present.index(part)).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_label = flag == "--domain-field" and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))
    if not holds_strings(kind) and not is_label:
        raise ScriptError(f"{name}: the column '{field}' must hold strings, not {kind}; choose another with {flag}")
    return route


def partition_value(path: str, field: str) -> str | None:
    """pyarrow and Spark keep the column by which they partition in the folders' names: lang=en/part-0.parquet."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    value = {key: value for key, equals, value in folders if equals}.get(field)
    return value and unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")


def strings_of(batch: Any, route: list[str]) -> Any:
    column = batch.column(route[0])
    for part in route[1:]:
        column = column.flatten()[column.type.get_field_index(part)]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not holds_strings(column.type):
        column = column.cast(pa.string())
    column = column.cast(pa.large_binary())
    return column.fill_null(b"") if column.null_count else column


def is_utf8(strings: Any) -> bool:
    try:
        strings.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def encode(batch: Any, routes: list[list[str]], name: str, rows_before: int) -> bytes:
    parts = [struct.pack("=q", batch.num_rows)]
    for route in routes:
        strings = strings_of(batch, route)
        if not is_utf8(strings):
            row = next(row for row in range(len(strings)) if not is_utf8(strings.slice(row, 1)))
            raise ScriptError(f"{name}, row {rows_before + row + 1}: '{'.'.join(route)}' is not valid UTF-8")
        _, offsets, data = strings.buffers()
        offsets = offsets.slice(8 * strings.offset, 8 * (len(strings) + 1))
        first, last = (struct.unpack_from("=q", offsets, 8 * row)[0] for row in (0, len(strings)))
        parts += [offsets, data.slice(first, last - first) if last > first else b""]
    return b"".join(parts)


def stream_groups(file: Any, columns: list[str]) -> Iterator[Any]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(MOST_BATCH_ROWS, 1 + group.num_rows * BATCH_BYTES // max(1, group.total_byte_size))
        yield from file.iter_batches(rows, row_groups=[index], columns=columns, use_threads=False)


def download_groups(request: Request, metadata: Any, columns: list[str]) -> Iterator[Any]:
    """Several at once, to hide each request's wait. Few at first, since a token limit may end the reading."""

    def download(index: int) -> Any:
        file = pq.ParquetFile(open_source(request), metadata=metadata, **READING)
        return file.read_row_group(index, columns=columns, use_threads=False)

    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(MOST_DOWNLOADS) as pool:
        for index in range(metadata.num_row_groups):
            end = min(metadata.num_row_groups, index + min(MOST_DOWNLOADS, 1 + index // 4))
            pending.extend(pool.submit(download, later) for later in range(index + len(pending), end))
            yield from pending.popleft().result().to_batches()


def open_source(request: Request) -> Any:
    if not request["remote"]:
        return pa.OSFile(bytes(request["path_bytes"]))  # a path need not be UTF-8
    from huggingface_hub import HfFileSystem

    return HfFileSystem().open(request["path"], cache_type="none", size=request["bytes"])


def read(request: Request, send: Send) -> None:
    name, done = request["path"], None
    try:
        file = pq.ParquetFile(open_source(request), buffer_size=2 * BATCH_BYTES, **READING)
        fields = request["fields"]
        is_column = len(fields) == 1 or fields[1] in file.schema_arrow.names
        label = None if is_column else partition_value(name, fields[1])
        stored = zip(fields if label is None else fields[:1], FLAGS, strict=False)
        routes = [find_column(file.schema_arrow, field, flag, name) for field, flag in stored]
        columns = sorted({".".join(route) for route in routes})
        routes += [] if label is None else [[fields[1]]]
        metadata = file.metadata
        send({"rows": metadata.num_rows})
        sizes = [metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)]
        in_parallel = request["remote"] and max(sizes, default=0) <= LARGEST_WHOLE_GROUP
        done = 0
        for batch in download_groups(request, metadata, columns) if in_parallel else stream_groups(file, columns):
            if label is not None:
                batch = batch.append_column(fields[1], pa.repeat(label, batch.num_rows))
            if batch.num_rows:
                send(encode(batch, routes, name, done))
                done += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        if not isinstance(error, pa.ArrowException) and type(error) is not OSError:
            raise
        if done is None:
            raise ScriptError(f"{name} is truncated or damaged, and cannot be read as Parquet: {error}") from error
        raise ScriptError(f"{name} is damaged at or after row {done + 1}: {error}") from error


def run(request: Request, send: Send) -> None:
    if not request["remote"]:
        return read(request, send)
    from .hub import explaining_stream_failures

    with explaining_stream_failures(request["path"]):
        read(request, send)
