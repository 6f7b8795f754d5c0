#pragma once

#include <string>
#include <string_view>

namespace depthroute::text {

// A regular expression for Oniguruma, on which the `tokenizers` library runs, as PCRE2 must be told it.
// Syntax that is not known to mean the same in both is an Error.
std::string translate_to_pcre2(std::string_view expression);

}  // namespace depthroute::text
