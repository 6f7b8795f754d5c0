#pragma once

#include <string>

namespace depthroute {

// Text or JSON with ~ in place of the path of the user's home folder, which gives away their login.
std::string without_home(std::string text);

}  // namespace depthroute
