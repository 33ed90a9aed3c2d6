#include "codistill/teams/peers.hpp"
#include "support/teams.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using ::testing::FloatNear;
using testing::on_device;
using ::testing::Pointwise;

class Exchange : public ::testing::Test {
 protected:
  static constexpr Index kRows = 5;
  static constexpr Index kValues = kRows * testing::UnlikeTeams::kOutputs;
  using Outputs = std::vector<std::vector<float>>;

  void SetUp() override {
    if (teams_.count < 2) GTEST_SKIP() << "needs two teams";
  }

  std::unique_ptr<Peers> peers_with(const ExchangeOptions& options) {
    return make_peers(options, {testing::job(), teams_.groups, teams_.models, kRows, transfers_});
  }

  /// Each team has new weights at each step. Returns the teachers' outputs, sorted since their order is free.
  Outputs run(Peers& peers, Index step) {
    const int own = teams_.groups.index;
    const auto weights = teams_.weights(own, step);
    const auto own_outputs = on_device(teams_.outputs(own, batch_, step));
    peers.before_step(step, weights);
    peers.start_batch(step, batch_);
    const TeacherOutputs teachers = peers.teacher_outputs(step, {0, kRows}, own_outputs);
    transfers_.finish();
    Outputs blocks;
    for (int i = 0; i < teachers.count(); ++i) blocks.push_back(to_host(Floats(teachers.of(i), kValues)));
    std::sort(blocks.begin(), blocks.end());
    return blocks;
  }

  Outputs of_others_at(Index step) const {
    Outputs blocks;
    for (int team = 0; team < teams_.count; ++team) {
      if (team != teams_.groups.index) blocks.push_back(teams_.outputs(team, batch_, step));
    }
    std::sort(blocks.begin(), blocks.end());
    return blocks;
  }

  testing::UnlikeTeams teams_;
  StepTransfers transfers_;
  DeviceBuffer<float> inputs_ = on_device(testing::Draws(1).floats(kRows * testing::UnlikeTeams::kInputs));
  Batch batch_{kRows, {inputs_}};
};

TEST_F(Exchange, LogitsAreThoseOfTheSameStepOnceBurnInIsOver) {
  const auto peers = peers_with({.distill = Distill::logit, .distill_burn_in = 2});
  for (Index step = 0; step < 4; ++step)
    EXPECT_EQ(run(*peers, step), step < 2 ? Outputs() : of_others_at(step));
  EXPECT_EQ(peers->traffic.bytes_sent, 2 * (teams_.count - 1) * kValues * 4);
}

TEST_F(Exchange, WeightsAreThoseOfTheLastExchangeAndOnlyLeadersSendThem) {
  const auto peers = peers_with({.distill = Distill::weights, .distill_burn_in = 1, .distill_every = 3});
  EXPECT_EQ(run(*peers, 0), Outputs());
  for (Index step = 1; step < 8; ++step)
    EXPECT_EQ(run(*peers, step), of_others_at(step - (step - 1) % 3)) << step;
  const Index bytes = 3 * (teams_.count - 1) * teams_.models[teams_.groups.index].layout().value_count() * 4;
  EXPECT_EQ(peers->traffic.bytes_sent, teams_.groups.team.rank() == 0 ? bytes : 0);
}

TEST_F(Exchange, OverlappedWeightsComeOneExchangeLaterAlsoAcrossAResume) {
  const ExchangeOptions options{.distill = Distill::weights, .distill_every = 2, .distill_overlap = true};
  const auto expected_at = [&](Index step) { return of_others_at(std::max<Index>(0, step / 2 * 2 - 2)); };
  const auto first = peers_with(options);
  for (Index step = 0; step < 5; ++step) EXPECT_EQ(run(*first, step), expected_at(step)) << step;
  first->finish();

  const auto resumed = peers_with(options);
  State saved;
  State restored;
  first->add_to(saved);
  resumed->add_to(restored);
  for (std::size_t i = 0; i < saved.tensors.size(); ++i) {
    std::vector<float> scratch;
    const State::Array &from = saved.tensors[i], &to = restored.tensors[i];
    write_from_host(read_on_host(from.values, from.memory, scratch), to.values, to.memory);
  }
  const auto weights = teams_.weights(teams_.groups.index, 5);
  resumed->resume(5, weights);
  for (Index step = 5; step < 9; ++step) EXPECT_EQ(run(*resumed, step), expected_at(step)) << step;
  resumed->finish();
}

TEST_F(Exchange, Bfloat16RoundsTheWeights) {
  const auto peers = peers_with({.distill = Distill::weights, .exchange_dtype = ExchangeType::bf16});
  const Outputs rounded = run(*peers, 0);
  const Outputs exact = of_others_at(0);
  EXPECT_NE(rounded, exact);
  for (std::size_t i = 0; i < exact.size(); ++i)
    EXPECT_THAT(rounded.at(i), Pointwise(FloatNear(0.01), exact[i]));
}

}  // namespace
}  // namespace codistill
