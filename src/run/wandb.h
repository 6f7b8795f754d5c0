#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/files.h"
#include "base/json.h"
#include "base/python_script.h"
#include "run/event_file.h"

namespace depthroute {

// Weights & Biases' client, for all the runs of one command. It lives in a child process, which a thread feeds, so that
// training never waits for it. Its first failure gives a warning, and after that nothing is sent.
class WandbClient {
 public:
  // `project` may be ENTITY/PROJECT, and `group` empty. Nothing starts before the first event.
  WandbClient(std::string project, std::string group);
  WandbClient(const WandbClient&) = delete;
  WandbClient& operator=(const WandbClient&) = delete;
  // Waits for what is still to be sent, as long as the client keeps answering.
  ~WandbClient();

  // _bridge/tracking.py says what the events are.
  void post(Json event);

 private:
  using Clock = std::chrono::steady_clock;

  void feed();
  Json next_events();
  void give_up(const std::string& reason);

  std::string project_;
  std::string group_;
  std::mutex mutex_;  // guards all below
  std::condition_variable changed_;
  std::deque<Json> events_;
  Clock::time_point asked_ = Clock::time_point::max();  // when the request that awaits its answer was sent
  bool is_closing_ = false;
  bool has_ended_ = false;
  std::unique_ptr<PythonScript> script_;
  std::thread feeder_;
};

// One stretch of a run's steps. A later one continues the same run of Weights & Biases.
class WandbRun {
 public:
  WandbRun(std::shared_ptr<WandbClient> client, const Path& folder, const std::string& name, const Json& settings);
  WandbRun(const WandbRun&) = delete;
  WandbRun& operator=(const WandbRun&) = delete;
  // The run counts as failed if an exception ends it.
  ~WandbRun();

  // Whether none of the run has been sent before.
  bool is_new() const { return is_new_; }
  void add(int64_t step, const TaggedScalars& scalars) const;

 private:
  std::shared_ptr<WandbClient> client_;
  bool is_new_;
};

}  // namespace depthroute
