#include "checkpoint/model_stamp.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/model_files.h"
#include "checkpoint/companions.h"

namespace depthroute {

ModelStamp::ModelStamp(Path folder) : folder_(std::move(folder)) {
  for (const Path& name : matching_files(folder_, std::array{kModelConfigFile, "*.safetensors", "*.index.json"})) {
    struct stat status{};
    if (stat((folder_ / name).c_str(), &status) == 0) files_[name] = FileStamp::of(status);
  }
}

void ModelStamp::require_unchanged() const {
  const std::map<Path, FileStamp> now = ModelStamp(folder_).files_;
  constexpr const char* kAdvice = " while this command was using it; give it a copy of the model that stays as it is";
  for (const auto& [name, stamp] : files_) require(now.contains(name), folder_ / name, " was removed", kAdvice);
  for (const auto& [name, stamp] : now) {
    require(files_.contains(name) && files_.at(name) == stamp, folder_ / name, " changed", kAdvice);
  }
}

}  // namespace depthroute
