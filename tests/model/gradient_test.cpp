#include <cmath>

#include "codistill/model/objective.hpp"
#include "codistill/model/perceptron.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;
using testing::on_device;

/// A random network with a random batch, loss and peers.
class Problem {
 public:
  explicit Problem(unsigned seed)
      : draws_(seed),
        rows_(draws_.between(1, 9)),
        widths_(random_widths()),
        classifies_(seed % 4 != 0),
        peers_(static_cast<int>(draws_.between(0, 3))),
        spec_{.label_smoothing = seed % 3 == 0 ? 0.1F : 0,
              .distill_loss = classifies_ ? static_cast<DistillLoss>(draws_.between(0, 2)) : DistillLoss::mse,
              .distill_weight = 0.7F,
              .temperature = seed % 2 == 0 ? 1 : 2.5F},
        model_({widths_, static_cast<Activation>(draws_.between(0, 3)), seed % 5 == 0 ? 0.3F : 0},
               static_cast<int>(draws_.between(1, 4)), {rows_, rows_}),
        objective_(spec_, widths_.back(), rows_, peers_),
        inputs_(on_device(draws_.floats(rows_ * widths_.front()))),
        targets_(on_device(draws_.floats(rows_ * widths_.back()))),
        peer_outputs_(on_device(draws_.floats(peers_ * rows_ * widths_.back(), 3))),
        outputs_("outputs", rows_ * widths_.back()) {
    std::vector<std::int32_t> classes(classifies_ ? rows_ : 0);
    for (auto& label : classes) label = static_cast<std::int32_t>(draws_.between(0, widths_.back() - 1));
    classes_ = on_device(classes);
  }

  const Layout& layout() const { return model_.layout(); }
  std::vector<float> random_weights() { return draws_.floats(layout().size(), 0.8F); }

  /// Fills `gradients` unless it is empty.
  double loss(const std::vector<float>& values, Floats gradients = {}) {
    const auto weights = on_device(values);
    const Batch batch{rows_, inputs_, classes_, targets_};
    model_.forward(weights, batch, {1, 2, 3}, outputs_);
    objective_.differentiate(outputs_, batch, peer_outputs_, rows_, 0);
    for (auto bucket = layout().buckets().rbegin(); !gradients.empty() && bucket != layout().buckets().rend();
         ++bucket) {
      model_.backward(*bucket, weights, batch, outputs_, gradients, false);
    }
    const LossSums sums = objective_.take_sums();
    return (sums.task + spec_.distill_weight * sums.distillation) / static_cast<double>(rows_);
  }

 private:
  Shape random_widths() {
    Shape widths(draws_.between(2, 5));
    for (Index& width : widths) width = draws_.between(2, 9);
    return widths;
  }

  Draws draws_;
  Index rows_;
  Shape widths_;
  bool classifies_;
  int peers_;
  LossSpec spec_;
  Perceptron model_;
  Objective objective_;
  DeviceBuffer<float> inputs_, targets_, peer_outputs_, outputs_;
  DeviceBuffer<std::int32_t> classes_;
};

// A long step may cross a kink of ReLU and a short one drowns in rounding, so any one of three may confirm a
// slope.
bool differences_confirm(Problem& problem, std::vector<float>& weights, std::size_t i, double slope) {
  const float original = weights[i];
  for (const float step : {0x1p-8F, 0x1p-10F, 0x1p-12F}) {
    weights[i] = original + step;
    const double above = problem.loss(weights);
    weights[i] = original - step;
    const double below = problem.loss(weights);
    weights[i] = original;
    if (std::abs((above - below) / (2 * step) - slope) < 2e-7 * (1 + above) / step) return true;
  }
  return false;
}

TEST(Gradients, MatchFiniteDifferencesOnRandomShapes) {
  Index steep = 0;
  for (unsigned trial = 0; trial < 40; ++trial) {
    const unsigned seed = 1000 * testing::job().rank() + trial;
    Problem problem(seed);
    std::vector<float> weights = problem.random_weights();
    const DeviceBuffer<float> on_the_device("gradients", problem.layout().size());
    problem.loss(weights, on_the_device);
    const std::vector<float> gradients = to_host(on_the_device);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      ASSERT_TRUE(differences_confirm(problem, weights, i, gradients[i]))
          << "seed " << seed << ", weight " << i;
      steep += std::abs(gradients[i]) > 0.05 ? 1 : 0;
    }
  }
  EXPECT_GT(steep, 500) << "slopes near 0 would prove little";
}

}  // namespace
}  // namespace codistill
