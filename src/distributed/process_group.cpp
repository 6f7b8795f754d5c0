#include "distributed/process_group.h"

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <utility>
#include <vector>

#include "base/error.h"

namespace depthroute {
namespace {

template <typename Call>
auto with_contact(const Call& call) {
  const auto lose = [](std::string_view reason) {
    return LostContact(concat("lost contact with another rank (", reason.substr(0, reason.find('\n')),
                              "); the same command resumes from the last checkpoint"));
  };
  try {
    return call();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    throw lose(error.what_without_backtrace());
  } catch (const std::runtime_error& error) {  // Gloo's
    throw lose(error.what());
  }
}

class GroupRanks final : public Ranks {
 public:
  GroupRanks(c10::intrusive_ptr<c10d::ProcessGroup> group, int64_t local_rank, int64_t local_count)
      : Ranks({group->getRank(), group->getSize(), local_rank, local_count}), group_(std::move(group)) {}

  void sum(const at::Tensor& tensor) override {
    begin({tensor}, [this](Tensors& tensors) { return group_->allreduce(tensors); })();
  }

  Wait reduce(const at::Tensor& tensor, int64_t to) override {
    c10d::ReduceOptions options;
    options.rootRank = to;
    return begin({tensor}, [&](Tensors& tensors) { return group_->reduce(tensors, options); });
  }

  Wait broadcast(const at::Tensor& tensor, int64_t from) override {
    c10d::BroadcastOptions options;
    options.rootRank = from;
    return begin({tensor}, [&](Tensors& tensors) { return group_->broadcast(tensors, options); });
  }

  int64_t add_to_counter(const std::string& name, int64_t amount) override {
    return with_contact([&] { return group_->getStore()->add("counter/" + name, amount); });
  }

 private:
  using Tensors = std::vector<at::Tensor>;

  // The wait keeps the tensors, which the backend's own threads or streams use until then.
  template <typename Start>
  static Wait begin(Tensors tensors, const Start& start) {
    c10::intrusive_ptr<c10d::Work> work = with_contact([&] { return start(tensors); });
    return [work = std::move(work), kept = std::move(tensors)] { with_contact([&] { work->wait(); }); };
  }

  c10::intrusive_ptr<c10d::ProcessGroup> group_;
};

}  // namespace

std::unique_ptr<Ranks> find_process_group(const std::string& name, int64_t local_rank, int64_t local_count) {
  return std::make_unique<GroupRanks>(c10d::resolve_process_group(name), local_rank, local_count);
}

}  // namespace depthroute
