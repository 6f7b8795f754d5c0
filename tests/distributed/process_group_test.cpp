#include "distributed/process_group.h"

#include "support/scratch.h"
#include "support/thread_ranks.h"

namespace depthroute {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(ProcessGroup, KeepsNcclsCauseAndDropsTheStackTrace) {
  const LostContact error = lost_contact(
      "NCCL error in: NCCLUtils.cpp:94, unhandled system error, NCCL version 2.27.5\n"
      "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error. \n"
      "Last error:\nsocketStartConnect: Connect to 192.0.2.1<40000> failed : No route to host\n"
      "Exception raised from create at NCCLUtils.cpp:94 (most recent call first):\nframe #0: c10::Error::Error\n");
  EXPECT_THAT(error.what(), HasSubstr("Last error: socketStartConnect: Connect to 192.0.2.1<40000> failed : No route"));
  EXPECT_THAT(error.what(), Not(::testing::ContainsRegex("frame #|raised from|\n")));
}

TEST(ProcessGroup, GathersValuesOfDifferentLengths) {
  testing::on_ranks(3, [](Ranks& ranks) {
    EXPECT_EQ(Json(ranks.gather(std::string(ranks.rank() * 2, 'x'))), Json::array({"", "xx", "xxxx"}));
  });
}

TEST(ProcessGroup, EveryRankRefusesTwoOnOneGpu) {
  testing::on_ranks(3, [](Ranks& ranks) {
    require_distinct_gpus(ranks, concat("gpu ", ranks.rank()));
    require_distinct_gpus(ranks, gpu_uuid(at::kCPU));
    EXPECT_THAT([&] { require_distinct_gpus(ranks, concat("gpu ", ranks.rank() % 2)); },
                testing::fails_with("ranks 0 and 2 are on one GPU"));
  });
}

}  // namespace
}  // namespace depthroute
