#pragma once

#include <string>

#include "base/files.h"

namespace depthroute {

// What a file's name says of its content.

bool is_named_as_compressed(const Path& path);
// In lower case, and looking through that of a compressed file: ".jsonl" for DATA.JSONL.gz.
std::string extension_of(const Path& path);
// Without that extension: data/books for data/books.jsonl.gz.
Path without_extension(const Path& path);

bool is_named_as_parquet(const Path& path);
bool is_named_as_arrow(const Path& path);
// Or TSV.
bool is_named_as_csv(const Path& path);
bool is_named_as_json_lines(const Path& path);
// As text, JSON lines or a table, which are never a corpus's stray neighbours.
bool is_named_as_corpus(const Path& path);
bool is_named_as_code(const Path& path);
// A README, a licence or the like.
bool is_named_as_paperwork(const Path& path);
// What pyarrow, Dask, Spark and `datasets` keep beside a table's parts.
bool is_named_as_bookkeeping(const Path& path);

}  // namespace depthroute
