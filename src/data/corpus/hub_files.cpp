#include "data/corpus/hub_files.h"

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"

namespace depthroute {
namespace {

class Download final : public ByteSource {
 public:
  Download(PythonScript& script, const CorpusFile& file) : script_(&script), name_(file.path.string()) {
    script_->send({{"path", name_}, {"bytes", file.bytes}});
  }

  size_t read(std::span<char> buffer) override {
    while (taken_ == block_.size() && !ended_) {
      ended_ = !script_->receive(block_);
      taken_ = 0;
    }
    const size_t count = block_.copy(buffer.data(), buffer.size(), taken_);
    taken_ += count;
    return count;
  }
  std::string name() const override { return name_; }

 private:
  PythonScript* script_;
  std::string name_;
  std::string block_;
  size_t taken_ = 0;
  bool ended_ = false;
};

Json or_null(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

}  // namespace

std::vector<HubFile> list_hub_files(const HubName& name, const FileFilter& filter) {
  const Json listing = PythonScript("hub_listing", name.error_prefix + "looking on the Hub")
                           .call({{"repo", name.repo},
                                  {"revision", name.revision},
                                  {"path", name.path},
                                  {"error_prefix", name.error_prefix},
                                  {"subset", or_null(filter.subset)},
                                  {"split", or_null(filter.split)}});
  const auto root = listing.at("root").get<std::string>();
  std::vector<HubFile> files;
  int64_t bytes = 0;
  for (const Json& entry : listing.at("files")) {
    const auto path = entry.at("path").get<std::string>();
    const auto size = entry.at("bytes").get<int64_t>();
    files.push_back({{.path = root + path, .bytes = size, .named = true, .on_hub = true}, path});
    bytes += size;
  }
  notify(concat("the Hub's ", name.repo, "@", listing.at("commit").get<std::string>(), " offers ",
                format_count(std::ssize(files)), files.size() == 1 ? " file of " : " files of ", format_bytes(bytes)));
  if (const auto shared = listing.at("shared").get<int64_t>()) {
    notify(concat("left out ", format_count(shared), " more, which its validation or test split lists too"));
  }
  return files;
}

std::unique_ptr<ByteSource> HubDownloads::open(const CorpusFile& file) {
  if (!script_) script_.emplace("hub_bytes", "downloading from the Hub");
  return std::make_unique<Download>(*script_, file);
}

}  // namespace depthroute
