#include "codistill/check/probe.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/nn/ops.hpp"
#include "codistill/train/train_step.hpp"

// These probes run the code that training runs, on a small model and random rows.
namespace codistill {
namespace {

constexpr Index kRows = 256;
constexpr Index kWidth = 10;
constexpr double kTolerance = 1e-5;

Model small_model(int team_size) {
  const auto forward = [](const Value& x) {
    return linear("output", activation(linear("hidden", x, kWidth), Activation::tanh), 1);
  };
  return Model(Graph({kWidth}, forward), team_size);
}

LoadedSet random_rows() {
  HostRows rows({.width = kWidth, .label_width = 1}, {TaskKind::regress}, kRows);
  rows.allocate();
  std::ranges::copy(to_host(random_floats(kRows * kWidth, 1)), std::get<float*>(rows.features_at(0)));
  std::ranges::copy(to_host(random_floats(kRows, 2)), rows.targets_at(0));
  return {.rows = kRows, .in_memory = Dataset(rows, {}, DataDevice::device)};
}

/// A model after one step of Adam on all ranks of a group.
struct SteppedModel {
  SteppedModel(const Group& team, DataLoader& loader, TransportChoice transport)
      : model(small_model(team.size())),
        partition({}, team.size(), kRows),
        step(model, team, partition, peers, transfers,
             {.loss = {TaskLoss::mse},
              .schedule = {1e-3, Decay::constant, 0, 1},
              .may_share_memory = transport == TransportChoice::automatic}) {
    step.weights().initialize(0);
    step.run(0, loader);
    step.finish();
  }

  Model model;
  BatchPartition partition;
  Peers peers;
  StepTransfers transfers;
  TrainStep step;
};

Fault data_parallel_step(Job& job, const Group& group, TransportChoice transport) {
  const LoadedSet rows = random_rows();
  DataLoader loader(rows, RowSelection(kRows), kRows, kRows);
  const SteppedModel alone(job.make_group("alone", {job.rank()}, Traffic::light), loader, transport);
  const SteppedModel shared(group, loader, transport);
  const Range all{0, alone.model.layout().size()};
  const Range slice = shared.model.layout().buckets().front().slice(group.rank(), group.size()).overlap(all);
  const auto compare_in = [](Range part, const char* what, ConstFloats found, ConstFloats expected) {
    if (part.count == 0) return Fault();
    return compare(what, to_host(found.subspan(part)), to_host(expected.subspan(part)), kTolerance);
  };
  // Adam's first step follows only the gradients' signs, so the weights alone would hide a wrong sum.
  Fault own =
      first_of({compare_in(slice, "the reduced gradient", shared.step.gradients(), alone.step.gradients()),
                compare_in(slice, "the updated weight", shared.step.weights().master(),
                           alone.step.weights().master())});
  // A wrong slice has spread to all ranks. Only its owner is to blame.
  if (reduced(group, own.empty() ? 0 : 1, Reduction::max) == 1) return own;
  return compare_in(all, "the gathered weight", shared.step.weights().master(),
                    alone.step.weights().master());
}

Fault team_exchange(Job& job) {
  const TeamGroups groups(job, Topology(job.size(), 2), {.model_groups = false});
  const auto inputs = random_floats(kRows * kWidth, 1);
  const Batch batch{.rows = kRows, .inputs = {inputs}};
  const std::array models{small_model(groups.team.size()), small_model(groups.team.size())};
  std::vector<DeviceBuffer<float>> masters, logits;
  std::vector<Weights> weights;
  for (int team = 0; const Model& model : models) {
    weights.emplace_back(model, masters.emplace_back("weights", model.layout().size())).initialize(team++);
    Network(model, Mode::inference, kRows).infer(weights.back(), batch, logits.emplace_back("logits", kRows));
  }
  const auto exchange = [&](Distill distill, const char* what) {
    StepTransfers transfers;
    const auto peers = make_peers({distill}, {job, groups, models, kRows, transfers});
    peers->before_step(0, weights[groups.index]);
    peers->start_batch(0, batch);
    const ConstFloats received(peers->teacher_outputs(0, {0, kRows}, logits[groups.index]).of(0),
                               logits[groups.index].size());
    transfers.finish();
    return compare(what, to_host(received), to_host(logits[1 - groups.index]), kTolerance);
  };
  return first_of({exchange(Distill::weights, "the output of the other team's weights"),
                   exchange(Distill::logit, "the other team's logit")});
}

}  // namespace

std::vector<Probe> training_probes(Job& job, TransportChoice transport) {
  return {{Stage::ranks, "data-parallel step", "equals the same step on one rank",
           [&job, transport](const Group& all) { return data_parallel_step(job, all, transport); }},
          {Stage::ranks, "team exchange", "two teams get each other's weights and logits",
           [&job](const Group&) { return team_exchange(job); },
           job.size() % 2 == 0 ? "" : "needs an even number of ranks"}};
}

}  // namespace codistill
