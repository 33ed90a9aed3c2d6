#include "codistill/run/checkpoints/saver.hpp"
#include "codistill/checkpoint/model_state.hpp"
#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "storage/scratch_folder.hpp"
#include "support/teams.hpp"

namespace codistill {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::job;

/// Teams with different models, whose weights are those of `teams_.weights(team, step)`.
class Saving : public ::testing::Test {
 protected:
  Saving() {
    add_flat(state_.training, "model", layout(), weights_);
    state_.validation.counters.push_back({"late", &late_counter_});
    state_.best = state_.training;
  }
  ~Saving() override { job().world().barrier(); }

  const ParameterLayout& layout() const { return teams_.models[teams_.groups.index].layout(); }

  std::unique_ptr<Saver> make_saver(
      Index keep, const std::function<void()>& after_write = [] {}) {
    return std::make_unique<Saver>(
        job(), teams_.groups, state_, ResumePoint(),
        SaverOptions{store_, keep, 10, {{"run_id", std::string("run")}}, INFINITY, [] {}, after_write});
  }

  void save(Saver& saver, Index step, const std::optional<Error>& error = {}) {
    copy(teams_.weights(teams_.groups.index, step).flat, weights_);
    saver.capture();
    zero(weights_);  // Training goes on.
    late_counter_ = static_cast<double>(step);
    saver.write_checkpoint(step, error);
  }

  std::vector<Index> steps_on_disk() const {
    job().world().barrier();
    std::vector<Index> steps;
    for (const StoredCheckpoint& stored : store_.list())
      steps.push_back(CheckpointReader(stored.path).number("step"));
    return steps;
  }

  testing::UnlikeTeams teams_;
  testing::ScratchFolder folder_;
  CheckpointStore store_{broadcast_value(job().world(), folder_.path())};
  DeviceBuffer<float> weights_{"weights", layout().size()};
  double late_counter_ = 0;
  RunState state_;
};

TEST_F(Saving, HoldsEachTeamsOwnModelAsItWasCaptured) {
  const auto saver = make_saver(0);
  save(*saver, 25);
  ASSERT_FALSE(saver->failure(true));
  const CheckpointReader reader(saver->newest_path());
  reader.verify();
  EXPECT_EQ(reader.number("epoch"), 2);
  for (int team = 0; team < teams_.count; ++team) {
    EXPECT_THAT(reader.dataset(weights_folder(team) + "in.bias").shape(), ElementsAre(4 + 3 * team));
  }
  late_counter_ = 0;
  for (const State* state : {&state_.training, &state_.validation})
    reader.restore(*state, teams_.groups.index);
  EXPECT_EQ(to_host(weights_), to_host(teams_.weights(teams_.groups.index, 25).flat));
  EXPECT_EQ(late_counter_, 25);
}

TEST_F(Saving, KeepsTheNewestAndTheBest) {
  int written = 0;
  const auto saver = make_saver(2, [&] { ++written; });
  saver->write_best(1, std::nullopt);
  for (const Index step : {1, 2, 3, 4}) save(*saver, step);
  ASSERT_FALSE(saver->failure(true));
  EXPECT_THAT(steps_on_disk(), ElementsAre(3, 4));
  EXPECT_EQ(CheckpointReader(store_.best_path()).number("step"), 1);
  EXPECT_EQ(written, job().rank() == 0 ? 4 : 0);
}

TEST_F(Saving, OneRanksErrorStopsThatWriteAndAllLaterOnes) {
  const auto saver = make_saver(0);
  save(*saver, 1);
  save(*saver, 2, job().rank() == job().size() - 1 ? std::optional(bad_input("not this one")) : std::nullopt);
  save(*saver, 3);
  EXPECT_THAT(saver->failure(true).value().what(), HasSubstr("not this one"));
  EXPECT_THAT(steps_on_disk(), ElementsAre(1));
}

TEST(NewestValid, SkipsDamagedFilesAndLooksNoFurther) {
  const std::vector<StoredCheckpoint> stored{{0, "a"}, {1, "b"}, {2, "c"}, {3, "d"}};
  std::string looked_at;
  const auto found = newest_valid(stored, Console(false), [&](const StoredCheckpoint& file) {
    looked_at += file.path;
    return file.number > 1 ? std::optional<std::string>("damaged") : std::nullopt;
  });
  EXPECT_EQ(found.value().path, "b");
  EXPECT_EQ(looked_at, "dcb");
}

}  // namespace
}  // namespace codistill
