#include "data/manifest.h"

#include <algorithm>

#include "base/error.h"
#include "base/format_version.h"
#include "base/json.h"

namespace depthroute {
namespace {

constexpr std::string_view kFormat = "depthroute-dataset";
constexpr int64_t kFormatVersion = 1;

Json split_to_json(const Manifest::Split& split) {
  return {{"documents", split.documents}, {"bytes", split.bytes}, {"tokens", split.tokens}, {"files", split.files}};
}

Json manifest_to_json(const Manifest& manifest) {
  Json json = {{"format", kFormat},
               {"format_version", kFormatVersion},
               {"vocabulary", manifest.vocabulary},
               {"train", split_to_json(manifest.train)},
               {"held_out", split_to_json(manifest.held_out)}};
  if (manifest.overlap) json["held_out_in_train"] = *manifest.overlap;
  for (const Manifest::Domain& domain : manifest.domains) {
    Json train = split_to_json(domain.train);
    train.erase("files");
    json["domains"][domain.name] = {{"train", train}, {"held_out", split_to_json(domain.held_out)}};
  }
  return json;
}

bool is_plain_file_name(const Json& name) {
  return name.is_string() && name.get<std::string>().find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

Manifest::Split read_counts(const JsonFields& fields) {
  return {.files = {},
          .documents = fields.get<int64_t>("documents"),
          .bytes = fields.get<int64_t>("bytes"),
          .tokens = fields.get<int64_t>("tokens")};
}

Manifest::Split read_split(const JsonFields& fields) {
  Manifest::Split split = read_counts(fields);
  const Json& files = fields.raw("files");
  require(files.is_array() && std::ranges::all_of(files, is_plain_file_name), fields.origin(),
          ": 'files' must be a list of names of files in the same folder");
  files.get_to(split.files);
  return split;
}

std::vector<Manifest::Domain> read_domains(const JsonFields& manifest) {
  std::vector<Manifest::Domain> domains;
  if (!manifest.has("domains")) return domains;
  const JsonFields named = manifest.object("domains");
  require(manifest.raw("domains").size() <= Manifest::kMostDomains, named.origin(), ": there are more than ",
          Manifest::kMostDomains);
  for (const auto& entry : manifest.raw("domains").items()) {
    const JsonFields domain = named.object(entry.key());
    domains.push_back({entry.key(), read_counts(domain.object("train")), read_split(domain.object("held_out"))});
  }
  return domains;
}

}  // namespace

Manifest Manifest::read(const Path& folder) {
  const Path path = folder / kFileName;
  const Json json = read_json_file(path);
  require(json.is_object() && json.contains("format") && json["format"] == kFormat, path,
          " was not written by 'depthroute prepare'");
  const JsonFields fields(json, path.string());
  require_format_version(fields, kFormatVersion);
  return {.vocabulary = fields.get<int64_t>("vocabulary"),
          .train = read_split(fields.object("train")),
          .held_out = read_split(fields.object("held_out")),
          .domains = read_domains(fields)};
}

void Manifest::write(const Path& folder) const { write_json_file(folder / kFileName, manifest_to_json(*this)); }

std::string Manifest::to_json_line() const { return depthroute::to_json_line(manifest_to_json(*this)); }

}  // namespace depthroute
