"""Streams the text and domain columns of a Parquet file, on disk or on the Hub."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow.parquet as pq

from . import Request, Send
from .columns import ColumnSender, open_source, rows_per_batch
from .tables import BATCH_BYTES

MOST_DOWNLOADS = 8
LARGEST_WHOLE_GROUP = 32 << 20
READING = {"pre_buffer": False, "page_checksum_verification": True}


def stream_groups(file: Any, columns: list[str]) -> Iterator[Any]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = rows_per_batch(group.num_rows, group.total_byte_size)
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


def run(request: Request, send: Send) -> None:
    sender = ColumnSender(request, send)
    with sender.explaining_failures("Parquet"):
        file = pq.ParquetFile(open_source(request), buffer_size=2 * BATCH_BYTES, **READING)
        columns = sender.choose(file.schema_arrow)
        metadata = file.metadata
        sizes = [metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)]
        in_parallel = request["remote"] and max(sizes, default=0) <= LARGEST_WHOLE_GROUP
        for batch in download_groups(request, metadata, columns) if in_parallel else stream_groups(file, columns):
            sender.send(batch, request["bytes"] * sender.rows_sent // max(1, metadata.num_rows))
