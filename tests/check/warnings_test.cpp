#include <gmock/gmock.h>

#include "codistill/check/findings.hpp"

namespace codistill {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::StartsWith;

RankEnvironment cpu(const char* host, std::vector<int> cores, int threads = 1) {
  return {host, "cpu", "", std::move(cores), threads};
}
RankEnvironment gpu(const char* host, const char* number) { return {host, "gpu", number, {0, 1, 2, 3}}; }

TEST(Environment, RanksWithRoomOfTheirOwnGetNoWarning) {
  EXPECT_THAT(environment_warnings({cpu("a", {0}), cpu("a", {1}), cpu("b", {0, 1}), cpu("b", {0, 1})}),
              IsEmpty());
  EXPECT_THAT(environment_warnings({gpu("a", "0"), gpu("a", "1"), gpu("b", "0")}), IsEmpty());
}

TEST(Environment, MoreThreadsThanCoresGetAWarning) {
  EXPECT_THAT(environment_warnings({cpu("a", {0}), cpu("a", {2, 3, 5}, 2), cpu("a", {2, 3}, 2)}),
              ElementsAre(StartsWith("ranks 1 and 2 share 3 cores (2-3,5) on node a")));
}

TEST(Environment, ASharedGpuGetsAWarning) {
  EXPECT_THAT(environment_warnings({gpu("a", "0"), gpu("a", "0"), gpu("b", "0")}),
              ElementsAre(StartsWith("ranks 0 and 1 share GPU 0 on node a")));
}

TEST(Environment, AnotherExecutableOfTheSameVersionGetsAWarning) {
  RankEnvironment other = cpu("b", {0});
  other.executable_hash = "1234";
  EXPECT_THAT(environment_warnings({cpu("a", {0}), other}), ElementsAre(StartsWith("the builds differ")));
}

TEST(Speed, OnlyWhatIsFarBelowTheMedianIsNamed) {
  const Speeds speeds{{100e9, 60e9, 40e9, 110e9, 105e9}, {}, {{0, 1, 1e9}, {0, 2, 1e8}, {1, 2, 0.9e9}}};
  EXPECT_THAT(speed_warnings(speeds, {"a", "b", "c", "d", "e"}),
              ElementsAre("rank 2 (node c) computes at 40.0 GFLOP/s; the median is 100.0.",
                          StartsWith("the link between nodes a and c carries 100.0 MB/s")));
}

TEST(Verdict, CountsGpus) {
  const Findings findings{.hosts = {"a", "a"}, .environments = {gpu("a", "0"), gpu("a", "1")}};
  EXPECT_EQ(findings.verdict(), "codistill works on 2 GPUs");
}

}  // namespace
}  // namespace codistill
