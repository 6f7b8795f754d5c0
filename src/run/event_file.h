#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "run/appended_file.h"

namespace depthroute {

using TaggedScalars = std::vector<std::pair<std::string, double>>;

// Scalars for TensorBoard, in a new event file of a run folder.
class EventFile {
 public:
  // Tells TensorBoard to forget what earlier files hold from `first_step` on.
  EventFile(const Path& run, int64_t first_step);

  void add(int64_t step, const TaggedScalars& scalars) const;
  void sync() const { file_.sync(); }

 private:
  AppendedFile file_;
};

// For the HParams tab: an object of numbers, booleans and text. TensorBoard keeps the first settings that it reads of a
// run, so they have an event file of their own, which is replaced.
void write_settings_event(const Path& run, const Json& settings);

}  // namespace depthroute
