#pragma once

#include <string_view>

#include "data/tokens/layout.h"

namespace depthroute {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Of a file from numpy.save, whose first bytes are `start`. The rows of a matrix follow one another.
TokenLayout npy_layout(std::string_view start, const InputFile& file);

}  // namespace depthroute
