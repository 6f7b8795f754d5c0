#pragma once

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/files.h"

namespace depthroute {

// "cannot read notes.txt: Permission denied"
[[noreturn]] inline void fail_to(const char* action, const Path& path, const std::error_code& reason) {
  fail("cannot ", action, " ", path, ": ", reason.message());
}

[[noreturn]] inline void fail_to(const char* action, const Path& path, int reason = errno) {
  fail_to(action, path, std::error_code(reason, std::generic_category()));
}

}  // namespace depthroute
