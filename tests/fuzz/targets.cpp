#include "fuzz/targets.h"

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute::fuzz {
namespace {

constexpr std::string_view kBetweenParts = "\n----\n";

}  // namespace

std::vector<Target> all_targets() {
  return {safetensors_target(), model_config_target(), variant_name_target(), tokenizer_target(),
          token_files_target(), npy_target(),          megatron_target(),     json_lines_target(),
          xz_target(),          csv_target(),          arrow_target(),        run_state_target()};
}

bool succeeds(const std::function<void()>& parse) {
  try {
    parse();
    return true;
  } catch (const Error& error) {
    expect(*error.what() != '\0', "an error has a message");
    return false;
  }
}

void expect(bool holds, const char* property) {
  if (!holds) throw std::logic_error(concat("does not hold: ", property));
}

std::string join_parts(const std::vector<std::string>& parts) { return join(parts, kBetweenParts); }

std::vector<std::string> split_parts(std::string_view input, size_t count) {
  std::vector<std::string> parts(count);
  for (std::string& part : parts) {
    part = input.substr(0, input.find(kBetweenParts));
    input.remove_prefix(std::min(part.size() + kBetweenParts.size(), input.size()));
  }
  return parts;
}

void write_or_remove(const Path& file, std::string_view bytes) {
  std::filesystem::remove(file);
  if (bytes.empty()) return;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream stream(file, std::ios::binary);
  expect((stream << bytes << std::flush).good(), "the scratch folder can be written");
}

void lay_out(std::string_view input, const Path& folder, const std::vector<Path>& files) {
  const std::vector<std::string> parts = split_parts(input, files.size());
  for (size_t index = 0; index < files.size(); ++index) write_or_remove(folder / files[index], parts[index]);
}

std::string read_whole(const Path& file) { return read_file(file, 1'000'000); }

Path fixture(const Path& name) { return DEPTHROUTE_FIXTURES / name; }

}  // namespace depthroute::fuzz
