#include "codistill/data/labels.hpp"

#include <random>

#include "support/ranks.hpp"

namespace codistill {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Table labelled(const std::vector<double>& labels, Index width = 1) {
  return {.rows = std::ssize(labels) / width, .label_width = width, .labels = labels, .labels_place = "y"};
}

TEST(Labels, CodesLeadBackToTheLabels) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<double> labels(1 + random() % 50);
    for (double& label : labels) label = (static_cast<double>(random() % 12) - 5) * 1'000'003;
    const Table table = labelled(labels);
    ASSERT_EQ(infer_task(table), Task::classify);
    const std::vector<double> classes = distinct_labels(table);
    EXPECT_EQ(std::ranges::adjacent_find(classes, std::greater_equal()), classes.end());
    const auto codes = encode_labels(table, classes);
    for (std::size_t row = 0; row < labels.size(); ++row) EXPECT_EQ(classes.at(codes[row]), labels[row]);
  }
}

TEST(Labels, AreAmbiguousFromNineWholeNumbersInTen) {
  std::vector<double> labels(20, 1);
  labels[7] = labels[12] = 1.5;
  EXPECT_THAT([&] { infer_task(labelled(labels)); }, ThrowsMessage<Error>(HasSubstr("y row 7 holds 1.5")));
  labels[0] = 0.5;
  EXPECT_EQ(infer_task(labelled(labels)), Task::regress);
}

TEST(Labels, SeveralColumnsAreClassesOnlyIfEveryRowIsOneHot) {
  EXPECT_EQ(distinct_labels(labelled({0, 0, 1, 1, 0, 0}, 3)), (std::vector<double>{0, 2}));
  EXPECT_EQ(infer_task(labelled({0, 1, 1, 0}, 2)), Task::classify);
  EXPECT_EQ(infer_task(labelled({0, 1, 1, 1}, 2)), Task::regress);
  EXPECT_EQ(infer_task(labelled({0, 1, 0, 0}, 2)), Task::regress);
}

TEST(Labels, RefusesWhatCannotNameAClass) {
  EXPECT_THAT([] { distinct_labels(labelled({0, 0x1p53})); }, ThrowsMessage<Error>(HasSubstr("below 2^53")));
  const auto encode_unknown = [] { encode_labels(labelled({0, 1, 2}), {0, 2}); };
  EXPECT_THAT(encode_unknown, ThrowsMessage<Error>(HasSubstr("row 1 holds the label 1")));
}

}  // namespace
}  // namespace codistill
