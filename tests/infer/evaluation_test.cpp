#include <cmath>
#include <deque>
#include <set>

#include "codistill/infer/evaluation.hpp"
#include "support/teams.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::UnlikeTeams;

/// Random rows with random classes. A third of them are also the validation rows.
struct LabelledRows {
  explicit LabelledRows(Index rows) : features(testing::Draws(1).floats(rows * UnlikeTeams::kInputs, 3)) {
    data.spec = {
        TaskKind::classify, {.width = UnlikeTeams::kInputs, .label_width = 1}, {{"a", "b", "c"}, {}}};
    HostRows host(data.spec.schema, {TaskKind::classify}, rows);
    host.allocate();
    std::ranges::copy(features, std::get<float*>(host.features_at(0)));
    testing::Draws draws(2);
    for (Index row = 0; row < rows; ++row)
      classes.push_back(*host.classes_at(row) = static_cast<int>(draws.between(0, 2)));
    data.test = data.training = LoadedSet{.rows = rows, .in_memory = Dataset(host, {}, DataDevice::device)};
    data.rows.validation = RowSelection(rows).part(1, 3);
  }

  std::vector<float> features;
  std::vector<int> classes;
  TrainingData data;
};

using Probabilities = std::vector<std::array<double, 3>>;

Probabilities softmax_of(const std::vector<float>& logits) {
  Probabilities rows;
  for (std::size_t i = 0; i < logits.size(); i += 3) {
    const std::array<double, 3> e{std::exp(logits[i]), std::exp(logits[i + 1]), std::exp(logits[i + 2])};
    rows.push_back({e[0] / (e[0] + e[1] + e[2]), e[1] / (e[0] + e[1] + e[2]), e[2] / (e[0] + e[1] + e[2])});
  }
  return rows;
}

Index choice_of(const std::array<double, 3>& row) { return std::ranges::max_element(row) - row.begin(); }

void expect_metrics(const Metrics& actual, const Probabilities& p, const std::vector<int>& classes,
                    const RowSelection& rows) {
  double loss = 0;
  double correct = 0;
  for (const Index row : rows.list()) {
    loss -= std::log(p[row][classes[row]]);
    correct += choice_of(p[row]) == classes[row] ? 1 : 0;
  }
  EXPECT_NEAR(actual.loss, loss / rows.size(), 1e-6);
  EXPECT_EQ(actual.accuracy, correct / rows.size());
}

/// Compares with the same metrics in double precision on the host.
void expect_right(const Evaluation& actual, const UnlikeTeams& teams, const LabelledRows& set) {
  const Index rows = std::ssize(set.classes);
  const auto inputs = on_device(set.features);
  Probabilities mean(rows);
  std::vector<std::set<Index>> choices(rows);
  for (int team = 0; team < teams.count; ++team) {
    const Probabilities p = softmax_of(teams.outputs(team, {rows, {inputs}}));
    expect_metrics(actual.test.at(team), p, set.classes, RowSelection(rows));
    expect_metrics(actual.validation.at(team), p, set.classes, set.data.rows.validation);
    for (Index row = 0; row < rows; ++row) {
      choices[row].insert(choice_of(p[row]));
      for (int c = 0; c < 3; ++c) mean[row][c] += p[row][c] / teams.count;
    }
  }
  ASSERT_EQ(actual.ensemble.has_value(), teams.count > 1);
  if (teams.count == 1) return;
  expect_metrics(*actual.ensemble, mean, set.classes, RowSelection(rows));
  const auto differing = std::ranges::count_if(choices, [](const auto& chosen) { return chosen.size() > 1; });
  EXPECT_EQ(actual.disagreement, static_cast<double>(differing) / rows);
}

TEST(Evaluation, IsRightWhetherTeamsSendPredictionsOrWeights) {
  const UnlikeTeams teams;
  for (const Index rows : {7, 1100}) {
    const LabelledRows set(rows);
    const auto task = make_task(set.data.spec);
    const EvaluationSetup setup{*task, teams.models, set.data};
    EXPECT_EQ(evaluation_sends_weights(setup), teams.count > 1 && rows > 7);
    const auto service = make_inline_evaluation(setup, teams.groups);
    service->submit(teams.weights(teams.groups.index));
    expect_right(service->result(true).value(), teams, set);
  }
}

TEST(Evaluation, GivesTheSameBitsOnAnyGroupOfRanks) {
  const UnlikeTeams teams;
  const LabelledRows set(2100);
  const auto task = make_task(set.data.spec);
  const EvaluationSetup setup{*task, teams.models, set.data};
  std::deque<testing::OwnWeights> owned;
  std::vector<const Weights*> weights(teams.count);
  for (int team = 0; team < teams.count; ++team) weights[team] = &owned.emplace_back(teams.weights(team));
  const auto metrics_on = [&](const Group& ranks) {
    std::vector<double> metrics(setup.columns());
    Evaluator(setup).test(weights, ranks, nullptr, metrics);
    return metrics;
  };
  const std::vector<double> alone = metrics_on(testing::job().make_group("alone", {testing::job().rank()}));
  EXPECT_GT(alone.front(), 0);
  EXPECT_EQ(metrics_on(teams.groups.training), alone);
}

TEST(Evaluation, TakesFewerRowsAtOnceWhereOutputsAreMany) {
  const auto batch_size = [](Index outputs) {
    const Model model(Graph({784}, [&](const Value& x) { return linear("layer", x, outputs); }));
    return inference_batch_size({&model, 1});
  };
  EXPECT_EQ(batch_size(1000), 512);
  EXPECT_EQ(batch_size(100'000), 16);
  EXPECT_EQ(batch_size(50'000'000), 1);
}

}  // namespace
}  // namespace codistill
