#include "run/starting_point.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "checkpoint/model_folder.h"
#include "run/checksums.h"

namespace depthroute {
namespace {

// Of samples spread over each file of weights. It is all that the runs of release 0.1.0 have.
uint64_t fingerprint_weights(const Path& folder) {
  constexpr size_t kSamples = 1024;
  constexpr size_t kSampleBytes = 1024;
  uint64_t sum = 0;
  for (const Path& entry : list_folder(folder)) {
    if (entry.extension() != ".safetensors") continue;
    const MappedFile file(entry);
    const std::string_view bytes = file.bytes();
    const size_t stride = std::max(kSampleBytes, bytes.size() / kSamples);
    uint64_t hash = bytes.size();
    for (size_t start = 0; start < bytes.size(); start += stride) {
      hash = hash_bytes(bytes.substr(start, kSampleBytes), hash);
    }
    sum += hash;
  }
  return sum;
}

}  // namespace

StartingPoint::StartingPoint(const Path& model)
    : folder(model),
      stamp(model),
      config(read_model_config(model, std::nullopt)),
      tokenizer(try_tokenizer(model)),
      companions(model) {}

Json StartingPoint::describe() const {
  if (description) return *description;
  std::vector<std::string> checksums;
  for (const Path& file : list_folder(folder)) {
    if (file.extension() == ".safetensors") checksums.push_back(checksum_of(file));
  }
  std::ranges::sort(checksums);
  const Json found = {{"path", folder.string()},
                      {"fingerprint", format_fingerprint(fingerprint_weights(folder))},
                      {"crc32", join(checksums, " ")}};
  stamp.require_unchanged();
  return *(description = found);
}

}  // namespace depthroute
