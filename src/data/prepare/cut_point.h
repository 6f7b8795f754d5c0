#pragma once

#include <cstddef>
#include <string_view>

namespace depthroute {

// Places to cut UTF-8 text in two. Each is the index of a byte that starts the second part, and 0 if there is none.

// Between words, where tokenizers split anyway; failing that, before a bracket or between characters.
size_t last_word_start(std::string_view text);

// After a newline; failing that, as last_word_start.
size_t last_line_start(std::string_view text);

}  // namespace depthroute
