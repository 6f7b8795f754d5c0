#pragma once

#include <string>

namespace depthroute::cli {

// Every pathway with its options and aliases, as `info --variants` prints them.
std::string variant_list_text();
std::string variant_list_json();

}  // namespace depthroute::cli
