#include "study/shared_runs.h"

#include <algorithm>
#include <random>
#include <system_error>

#include "base/error.h"
#include "run/interrupt.h"

namespace depthroute {

void require_shared_folder(const Path& folder, Ranks& ranks) {
  if (ranks.count() == 1) return;
  const Path mark = folder / ".ranks";
  const std::string word = ranks.share(std::to_string(std::random_device()())).get<std::string>();
  if (ranks.is_first()) write_file_atomically(mark, word);
  ranks.meet();
  std::error_code ignored;
  const bool is_seen = std::filesystem::exists(mark, ignored) && read_file(mark, 100) == word;
  const int64_t stranger = ranks.largest(is_seen ? 0 : ranks.rank());
  if (ranks.is_first()) std::filesystem::remove(mark, ignored);
  ranks.meet();
  require(stranger == 0, "rank ", stranger,
          " does not see rank 0's --out; compare needs a folder that all ranks share");
}

void share_runs(int64_t count, const Path& folder, Ranks& ranks, const TrainOne& train) {
  const InterruptGuard guard;
  const auto stop_on = [&folder](int received) {
    if (received != 0) throw Interrupted(received, concat("stopped and saved ", folder, "; the same command resumes"));
  };
  if (ranks.count() == 1) {
    for (int64_t index = 0; index < count; ++index) {
      train(index, ranks, InterruptGuard::received);
      stop_on(InterruptGuard::received());
    }
    return;
  }
  const auto signal = [&ranks] {
    const int own = InterruptGuard::received();
    const bool tells = own != 0 && ranks.add_to_counter("signals", 1) == 1;
    const auto first = static_cast<int>(ranks.add_to_counter("first signal", tells ? own : 0));
    return own != 0 ? own : first;
  };
  LoneRank alone(std::min(count, ranks.local_count()));
  try {
    // Each starts on the run of its own number, so that the first has something to show.
    for (int64_t index = ranks.rank(); index < count && signal() == 0;
         index = ranks.count() + ranks.add_to_counter("later runs", 1) - 1) {
      train(index, alone, signal);
    }
  } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): all ranks throw it below, once each has saved
  }
  ranks.meet(signal);
  stop_on(static_cast<int>(ranks.largest(signal())));
}

}  // namespace depthroute
