#include <array>
#include <cmath>
#include <utility>

#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/tasks/objective.hpp"
#include "nn/gradient_cases.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using testing::Draws;
using testing::gradient_cases;
using testing::GradientCase;
using testing::on_device;

std::vector<float> with_a_gap(std::vector<float> targets) {
  if (targets.size() > 1) targets.front() = NAN;
  return targets;
}

/// A graph with a random batch, loss and teachers.
class Problem {
 public:
  /// With a `vocabulary`, the inputs are tokens.
  Problem(unsigned seed, Graph graph, Index vocabulary = 0)
      : draws_(seed),
        rows_(draws_.between(1, 9)),
        width_(graph.output_shape().back()),
        positions_(graph.output_size() / width_),
        classifies_(seed % 4 != 0),
        peers_(static_cast<int>(draws_.between(0, 3))),
        spec_{.task_loss = classifies_ ? TaskLoss::cross_entropy : static_cast<TaskLoss>(1 + seed / 4 % 4),
              .label_smoothing = seed % 3 == 0 ? 0.1F : 0,
              .distill_loss = classifies_ || seed % 16 == 0 ? static_cast<DistillLoss>(draws_.between(0, 2))
                                                            : DistillLoss::mse,
              .distill_weight = 0.7F,
              .temperature = seed % 2 == 0 ? 1 : 2.5F},
        model_(std::move(graph), static_cast<int>(draws_.between(1, 4))),
        network_(model_, Mode::training, rows_),
        objective_(spec_, width_, rows_ * positions_),
        targets_(on_device(with_a_gap(draws_.floats(rows_ * positions_ * width_)))),
        peer_outputs_(draws_.floats(peers_ * rows_ * positions_ * width_, 3)),
        peer_blocks_(on_device(peer_outputs_)),
        inputs_(draws_, model_.graph(), rows_, vocabulary),
        weights_(model_, 1),
        gradients_("gradients", layout().size()) {
    std::vector<std::int32_t> classes(classifies_ ? rows_ * positions_ : 0);
    for (auto& label : classes) label = static_cast<std::int32_t>(draws_.between(0, width_ - 1));
    if (classifies_ && positions_ > 1) classes.back() = kNoTarget;
    classes_ = on_device(classes);
  }

  const ParameterLayout& layout() const { return model_.layout(); }
  std::vector<float> random_weights() { return draws_.floats(layout().size(), 0.8F); }
  std::vector<float> initial_weights() const { return to_host(testing::OwnWeights(model_, 1).flat); }

  std::vector<float> gradients(const std::vector<float>& weights) {
    loss(weights, true);
    return to_host(gradients_);
  }

  double loss(const std::vector<float>& values, bool with_backward = false) {
    copy_to_device(values, weights_.master());
    copy_to_device(peer_outputs_, peer_blocks_);  // The loss overwrites them.
    const Batch batch{.rows = rows_,
                      .inputs = inputs_.batch.inputs,
                      .classes = classes_,
                      .targets = targets_,
                      .positions = positions_};
    const auto labels = static_cast<double>(rows_ * positions_);
    const auto differentiate = [&](Range rows, Floats outputs) {
      objective_.differentiate({rows, outputs, {peers_, peer_blocks_.data(), outputs.size()}}, batch,
                               {labels, labels, labels}, 0);
    };
    if (with_backward) {
      network_.train(weights_, batch, {1, 2, 3}, differentiate, {gradients_});
    } else {
      network_.measure(weights_, batch, {1, 2, 3}, differentiate, {});
    }
    const LossSums sums = objective_.take_sums();
    return (sums.task + spec_.distill_weight * sums.distillation) / labels;
  }

 private:
  Draws draws_;
  Index rows_, width_, positions_;
  bool classifies_;
  int peers_;
  LossSpec spec_;
  Model model_;
  Network network_;
  Objective objective_;
  DeviceBuffer<float> targets_;
  std::vector<float> peer_outputs_;
  DeviceBuffer<float> peer_blocks_;
  testing::RandomInputs inputs_;
  testing::OwnWeights weights_;
  DeviceBuffer<float> gradients_;
  DeviceBuffer<std::int32_t> classes_;
};

// A long step may cross a kink of ReLU and a short one drowns in rounding, so any one of three may confirm a
// derivative.
bool differences_confirm(Problem& problem, std::vector<float>& weights, std::size_t i, double derivative) {
  const auto loss_at = [&](float change) {
    const float original = std::exchange(weights[i], weights[i] + change);
    const double loss = problem.loss(weights);
    weights[i] = original;
    return loss;
  };
  for (const float step : {0x1p-8F, 0x1p-10F, 0x1p-12F}) {
    const double above = loss_at(step);
    if (std::abs((above - loss_at(-step)) / (2 * step) - derivative) < 2e-7 * (1 + above) / step) return true;
  }
  // If even the shortest step crosses a kink, a second-order one-sided difference on the other side avoids
  // it. Its tolerance is that of the shortest step above.
  const double here = loss_at(0);
  return std::ranges::any_of(std::array{0x1p-10F, -0x1p-10F}, [&](float step) {
    const double one_sided = (4 * loss_at(step) - loss_at(2 * step) - 3 * here) / (2 * step);
    return std::abs(one_sided - derivative) < 2e-7 * (1 + here) / 0x1p-12;
  });
}

TEST(Gradients, HaveACaseForEveryOperatorAndEveryModel) {
  std::vector<std::string> names = split(OPERATORS, ',');
  for (const Architecture& architecture : all_architectures()) names.push_back(architecture.name);

  for (const std::string& name : names) EXPECT_TRUE(gradient_cases().contains(name)) << name;
}

TEST(Gradients, MatchFiniteDifferencesOnRandomShapes) {
  for (const auto& [name, tested] : gradient_cases()) {
    if (tested.is_large) continue;
    Index steep = 0;
    for (unsigned trial = 0; trial < tested.trials; ++trial) {
      const unsigned seed = 1000 * testing::job().rank() + trial;
      Draws draws(seed);
      Problem problem(seed, tested.make_graph(draws), tested.vocabulary);
      std::vector<float> weights = problem.random_weights();
      const std::vector<float> gradients = problem.gradients(weights);
      for (std::size_t i = 0; i < weights.size(); ++i) {
        ASSERT_TRUE(differences_confirm(problem, weights, i, gradients[i]))
            << name << ", seed " << seed << ", weight " << i;
        steep += std::abs(gradients[i]) > 0.05 ? 1 : 0;
      }
    }
    EXPECT_GT(steep, name == "mlp" ? 500 : 50) << name << ": derivatives near 0 would prove little";
  }
}

TEST(Gradients, OfLargeModelsMatchFiniteDifferencesAlongThemselves) {
  if (testing::job().size() > 1) return;  // More ranks would only repeat it.
  for (const auto& [name, tested] : gradient_cases()) {
    if (!tested.is_large) continue;
    Draws draws(0);
    Problem problem(1, tested.make_graph(draws));
    const std::vector<float> weights = problem.initial_weights();
    const std::vector<float> gradients = problem.gradients(weights);
    double squares = 0;
    for (const double gradient : gradients) squares += gradient * gradient;
    // A step along the gradient that should change the loss by this much.
    const auto loss_after = [&](double change) {
      std::vector<float> moved = weights;
      for (std::size_t i = 0; i < moved.size(); ++i)
        moved[i] += static_cast<float>(change / squares) * gradients[i];
      return problem.loss(moved);
    };
    EXPECT_NEAR(loss_after(0.01) - loss_after(-0.01), 0.02, 0.001) << name;
  }
}

}  // namespace
}  // namespace codistill
