#include "run/held_out_losses.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace depthroute {
namespace {

constexpr const char* kHeldOutLossesFile = "held_out_losses.json";

}  // namespace

void write_held_out_losses(const Path& run, int64_t step, const std::vector<RowLosses>& parts) {
  Json json = {{"step", step}, {"parts", Json::array()}};
  for (const RowLosses& part : parts) {
    json["parts"].push_back({{"domain", part.domain},
                             {"domain_share", part.domain_share},
                             {"share_of_domain", part.share_of_domain},
                             {"losses", part.losses}});
  }
  remove_unfinished_writes(run / kHeldOutLossesFile);
  write_file_atomically(run / kHeldOutLossesFile, to_json_line(json) + "\n");
}

std::vector<RowLosses> read_held_out_losses(const Path& run, int64_t step) {
  const Path file = run / kHeldOutLossesFile;
  if (!std::filesystem::exists(file)) return {};
  const Json json = read_json_file(file);
  const JsonFields fields(json, file.string());
  if (fields.get<int64_t>("step") != step) return {};
  std::vector<RowLosses> parts;
  for (const Json& entry : fields.raw("parts")) {
    const JsonFields part(entry, fields.origin());
    const Json& losses = part.raw("losses");
    require(losses.is_array() &&
                std::all_of(losses.begin(), losses.end(), [](const Json& loss) { return loss.is_number(); }),
            file, ": 'losses' must be a list of numbers");
    parts.push_back({part.get<std::string>("domain"), part.get<double>("domain_share"),
                     part.get<double>("share_of_domain"), losses.get<std::vector<double>>()});
  }
  return parts;
}

}  // namespace depthroute
