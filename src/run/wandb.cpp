#include "run/wandb.h"

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "run/interrupt.h"

namespace depthroute {
namespace {

// Kept with the run, so that a resumed run has the same id, and a run begun afresh has another.
constexpr const char* kWandbIdFile = "wandb-id";

// Longer than the client's own limit on connecting, whose message says more.
constexpr std::chrono::minutes kLongestAnswer(5);

// The client's own variable sets it.
double seconds_for_upload() {
  constexpr double kDay = 86'400;
  const char* variable = std::getenv("WANDB_FINISH_TIMEOUT");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  const double chosen = parse_real(variable != nullptr ? variable : "").value_or(0);
  if (chosen > 0) return std::min(chosen, kDay);
  return InterruptGuard::received() != 0 ? 10 : 30;
}

}  // namespace

WandbClient::WandbClient(std::string project, std::string group)
    : project_(std::move(project)), group_(std::move(group)) {}

WandbClient::~WandbClient() {
  if (!feeder_.joinable()) return;
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  changed_.notify_all();
  const double seconds = seconds_for_upload();
  while (!has_ended_) {
    const auto has_answered = [this, asked = asked_] { return has_ended_ || asked_ != asked; };
    if (changed_.wait_for(lock, std::chrono::duration<double>(seconds), has_answered)) continue;
    give_up(concat("its client gave no answer for ", format_shortest(seconds),
                   " s at the end; `wandb sync` uploads what is in a run's wandb folder"));
  }
  lock.unlock();
  feeder_.join();
}

void WandbClient::post(Json event) {
  const std::scoped_lock lock(mutex_);
  if (asked_ < Clock::now() - kLongestAnswer) give_up("its client has stopped answering");
  if (has_ended_) return;
  try {
    events_.push_back(std::move(event));
    if (feeder_.joinable()) return;
    script_ = std::make_unique<PythonScript>("tracking", "--wandb");
    feeder_ = std::thread(&WandbClient::feed, this);
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void WandbClient::feed() {
  try {
    for (bool is_last = false; !is_last;) {
      const Json events = next_events();
      is_last = events.empty();
      script_->call({{"project", project_}, {"group", group_}, {"events", events}});
    }
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    give_up(error.what());
  }
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  script_.reset();
  changed_.notify_all();
}

// They gather for a second, so that the child seldom takes a core from the steps. None means the end.
Json WandbClient::next_events() {
  constexpr size_t kMostEvents = 1000;
  std::unique_lock lock(mutex_);
  asked_ = Clock::time_point::max();
  const auto is_urgent = [this] { return is_closing_ || events_.size() >= kMostEvents; };
  do {
    changed_.wait_for(lock, std::chrono::seconds(1), is_urgent);
  } while (events_.empty() && !is_closing_);
  Json events = Json::array();
  // One run at most, since each has its own time to finish.
  while (!events_.empty() && events.size() < kMostEvents && (events.empty() || events.back().at("kind") != "end")) {
    events.push_back(std::move(events_.front()));
    events_.pop_front();
  }
  asked_ = Clock::now();
  changed_.notify_all();
  return events;
}

// The caller holds the mutex.
void WandbClient::give_up(const std::string& reason) {
  if (std::exchange(has_ended_, true)) return;
  warn(concat("nothing more goes to Weights & Biases: ", reason));
  events_.clear();
  if (script_) script_->hang_up();
}

WandbRun::WandbRun(std::shared_ptr<WandbClient> client, const Path& folder, const std::string& name,
                   const Json& settings)
    : client_(std::move(client)), is_new_(!std::filesystem::exists(folder / kWandbIdFile)) {
  client_->post(
      {{"kind", "begin"}, {"id_file", (folder / kWandbIdFile).string()}, {"name", name}, {"config", settings}});
}

WandbRun::~WandbRun() { client_->post({{"kind", "end"}, {"failed", std::uncaught_exceptions() > 0}}); }

void WandbRun::add(int64_t step, const TaggedScalars& scalars) const {
  client_->post({{"kind", "scalars"}, {"step", step}, {"scalars", scalars}});
}

}  // namespace depthroute
