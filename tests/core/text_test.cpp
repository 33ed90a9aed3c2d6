#include "codistill/core/text.hpp"

#include "support/ranks.hpp"

namespace codistill {
namespace {

TEST(Text, ReadsDurationsAsPeopleAndSlurmWriteThem) {
  const std::vector<std::pair<std::string, double>> cases{
      {"90", 90},     {"90s", 90},    {"1.5h", 5400},  {"1h30m", 5400},    {"10 min", 600},
      {"500ms", 0.5}, {"2d", 172800}, {"30:00", 1800}, {"01:02:03", 3723}, {"1-12:00:00", 129600}};
  for (const auto& [text, seconds] : cases) EXPECT_EQ(parse_duration(text), seconds) << text;
  for (const char* text : {"", "s", "-1s", "1x", "1h30", "nan", "inf", "1:2:3:4", "1::2", "UNLIMITED"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Text, ListsRanksBriefly) {
  EXPECT_EQ(format_ranks({3}), "rank 3");
  EXPECT_EQ(format_ranks({4, 6, 7}), "ranks 4, 6 and 7");
  EXPECT_EQ(format_ranks({0, 1, 2, 3, 4, 9}), "ranks 0-4 and 9");
  EXPECT_EQ(format_list({"a", "b", "c", "d"}, 2), "a, b and 2 more");
}

TEST(Text, FormatsQuantities) {
  EXPECT_EQ(format_count(1234567), "1,234,567");
  EXPECT_EQ(format_count(-123), "-123");
  EXPECT_EQ(format_bytes(2.5e9), "2.5 GB");
  EXPECT_EQ(format_duration(60), "60 s");
  EXPECT_EQ(counted(1, "rank"), "1 rank");
}

TEST(Text, SuggestsTheNearestName) {
  const std::vector<std::string> names{"lr", "batch-size", "epochs", "data", "data-seed"};
  EXPECT_EQ(nearest("batch_size", names), "batch-size");
  EXPECT_EQ(nearest("batch", names), "batch-size");
  EXPECT_EQ(nearest("epocs", names), "epochs");
}

}  // namespace
}  // namespace codistill
