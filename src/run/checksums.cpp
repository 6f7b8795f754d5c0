#include "run/checksums.h"

#include <zlib.h>

#include <iomanip>
#include <vector>

#include "base/byte_source.h"
#include "base/error.h"
#include "base/inner_path.h"
#include "base/json.h"

namespace depthroute {
namespace {

constexpr std::string_view kChecksumsFile = "checksums.json";

void add_checksums(const Path& root, const Path& folder, Json& sums) {
  for (const Path& entry : list_folder(folder)) {
    if (std::filesystem::is_directory(entry)) {
      add_checksums(root, entry, sums);
    } else {
      sums[entry.lexically_relative(root).string()] = checksum_of(entry);
    }
  }
}

}  // namespace

std::string format_fingerprint(uint64_t value) { return concat(std::hex, std::setw(16), std::setfill('0'), value); }

// Read and not mapped, so that a failing disk gives an error rather than SIGBUS.
std::string checksum_of(const Path& file) {
  std::error_code unreadable;
  require(std::filesystem::is_regular_file(file, unreadable), file, " is missing");
  const auto source = open_bytes(file);
  std::vector<char> block(size_t{256} << 10U);
  uLong crc = 0;
  while (const size_t count = source->read(block)) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(block.data()), count);
  }
  return concat(std::hex, std::setw(8), std::setfill('0'), crc);
}

void write_checksums(const Path& folder) {
  Json sums = Json::object();
  add_checksums(folder, folder, sums);
  write_json_file(folder / kChecksumsFile, {{"crc32", sums}});
}

std::optional<std::string> find_changed_file(const Path& folder, const std::function<bool(const Path&)>& matters) {
  try {
    const Path list = folder / kChecksumsFile;
    const Json stored = read_json_file(list);
    const JsonFields sums = JsonFields(stored, list.string()).object("crc32");
    require(!stored.at("crc32").empty(), list, " lists no file");
    for (const auto& entry : stored.at("crc32").items()) {
      const Path name = Path(entry.key()).lexically_normal();
      require(stays_inside(name), list, " names a file outside its folder");
      if (!matters(name)) continue;
      require(checksum_of(folder / name) == sums.get<std::string>(entry.key()), folder / name,
              " does not match its checksum");
    }
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace depthroute
