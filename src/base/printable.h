#pragma once

#include <string>
#include <string_view>

namespace depthroute {

// Text that cannot steer a terminal. Line breaks and tabs become spaces, and other control characters, and those that
// change the direction of writing, are spelled as in JSON: \u001b.
std::string printable(std::string_view text);

}  // namespace depthroute
