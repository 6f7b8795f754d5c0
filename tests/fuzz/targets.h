#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace depthroute::fuzz {

// One parser, as libFuzzer and the property tests both drive it.
struct Target {
  std::string name;
  // Whether the parser took the input. It must refuse with an Error: any exception that leaves this is a fault.
  // `folder` is the target's own, and keeps its files from one call to the next.
  bool (*accepts)(std::string_view input, const Path& folder);
  // Inputs that it accepts.
  std::vector<std::string> (*seeds)(const Path& folder);
};

Target safetensors_target();
Target model_config_target();
Target variant_name_target();
Target tokenizer_target();
Target token_files_target();
Target npy_target();
Target megatron_target();
Target json_lines_target();
Target xz_target();
Target csv_target();
Target arrow_target();
Target run_state_target();

std::vector<Target> all_targets();

// False if `parse` throws an Error.
bool succeeds(const std::function<void()>& parse);
// Throws what is not an Error.
void expect(bool holds, const char* property);

// An input for several files is their contents with a line of dashes between them. An empty part is an absent file.
std::string join_parts(const std::vector<std::string>& parts);
std::vector<std::string> split_parts(std::string_view input, size_t count);
void write_or_remove(const Path& file, std::string_view bytes);
void lay_out(std::string_view input, const Path& folder, const std::vector<Path>& files);

std::string read_whole(const Path& file);
Path fixture(const Path& name);

}  // namespace depthroute::fuzz
