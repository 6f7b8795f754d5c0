#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "run/appended_file.h"

namespace depthroute {

using TaggedScalars = std::vector<std::pair<std::string, double>>;

// Scalars and settings for TensorBoard, in a new event file of a run folder.
class EventFile {
 public:
  // Tells TensorBoard to forget what earlier files hold from `first_step` on.
  EventFile(const Path& run, int64_t first_step);

  void add(int64_t step, const TaggedScalars& scalars) const;
  // For the HParams tab: an object of numbers, booleans and text.
  void add_settings(const Json& settings) const;
  void sync() const { file_.sync(); }

 private:
  void write_event(int64_t step, std::string_view content) const;

  AppendedFile file_;
};

}  // namespace depthroute
