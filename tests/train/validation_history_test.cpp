#include "codistill/run/validation_history.hpp"

#include <cmath>
#include <random>

#include "support/ranks.hpp"

namespace codistill {
namespace {

Evaluation with_losses(double first, double second) { return {.validation = {{first, {}}, {second, {}}}}; }

TEST(ValidationHistory, KeepsTheFirstLowestLossAndStopsOneEvaluationAfterPatienceRanOut) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto patience = static_cast<Index>(1 + random() % 4);
    ValidationHistory history;
    std::optional<Index> best;
    double lowest = INFINITY;
    for (Index evaluation = 0; evaluation < 30; ++evaluation) {
      const bool should_stop = evaluation - 1 - best.value_or(-1) >= patience;
      ASSERT_EQ(history.decide_to_stop(patience), should_stop);
      const double loss = random() % 4 == 0 ? NAN : static_cast<double>(random() % 20);
      const bool gain = !std::isnan(loss) && loss < lowest;
      ASSERT_EQ(history.add(with_losses(loss + 1, loss - 1), evaluation, true), gain);
      if (gain) std::tie(best, lowest) = std::pair(evaluation, loss);
      ASSERT_EQ(history.best_step(), best);
      ASSERT_EQ(history.has_stopped(patience), should_stop);  // Not even a gain takes the verdict back.
      if (should_stop) break;
    }
  }
}

TEST(ValidationHistory, IgnoresTheTestSet) {
  ValidationHistory history;
  EXPECT_FALSE(history.add({.test = {{0.1, {}}}}, 5, true));
  EXPECT_FALSE(history.decide_to_stop(1));
}

TEST(ValidationHistory, AnEvaluationAtTheEndOfARunCanBeBestButDoesNotRenewPatience) {
  ValidationHistory history;
  history.add(with_losses(2, 2), 10, true);
  history.add(with_losses(3, 3), 20, true);
  EXPECT_TRUE(history.add(with_losses(1, 1), 25, false));
  EXPECT_EQ(history.best_step(), 25);
  EXPECT_TRUE(history.decide_to_stop(1));
  EXPECT_FALSE(history.decide_to_stop(0));
}

}  // namespace
}  // namespace codistill
