#include "codistill/check/probe.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/comm/topology.hpp"
#include "codistill/model/objective.hpp"
#include "codistill/model/optimizer.hpp"
#include "codistill/model/perceptron.hpp"

namespace codistill {
namespace {

constexpr Index kRows = 256;
constexpr Index kWidth = 10;
constexpr double kTolerance = 1e-5;

/// A 10-10-1 network and its data, as one rank of a team holds them.
class Replica {
 public:
  Replica(int team_size, std::uint64_t seed)
      : model_({{kWidth, kWidth, 1}, Activation::tanh}, team_size, {kRows, kRows}) {
    model_.initialize(weights, seed);
  }

  const Layout& layout() const { return model_.layout(); }

  void differentiate(Range rows) {
    const Batch batch = batch_of(rows);
    const DeviceBuffer<float> outputs("outputs", rows.count);
    model_.forward(weights, batch, {}, outputs);
    Objective squared_error({}, 1, rows.count, 0);
    squared_error.differentiate(outputs, batch, {}, kRows, 0);
    model_.backward(layout().buckets().front(), weights, batch, outputs, gradients, false);
  }
  void update(int rank) const { Optimizer({}, layout(), rank, {}).update(weights, gradients, 1e-3, 0); }
  void predict(Floats outputs) { model_.predict(weights, batch_of({0, kRows}), outputs); }

 private:
  Batch batch_of(Range rows) const {
    return {.rows = rows.count,
            .inputs = inputs_.window({rows.first * kWidth, rows.count * kWidth}),
            .targets = targets_.window(rows)};
  }

  Perceptron model_;
  DeviceBuffer<float> inputs_ = random_floats(kRows * kWidth, 1);
  DeviceBuffer<float> targets_ = random_floats(kRows, 2);

 public:
  DeviceBuffer<float> weights{"weights", layout().size()};
  DeviceBuffer<float> gradients{"gradients", layout().size()};
};

Complaint data_parallel_step(const Group& group) {
  Replica alone(1, 0);
  Replica shared(group.size(), 0);
  const Range all{0, alone.layout().size()};
  const Range slice = shared.layout().buckets().front().slice(group.rank(), group.size()).overlap(all);
  const auto compare_in = [](Range part, const char* what, Floats found, Floats expected) {
    if (part.count == 0) return Complaint();
    return compare(what, to_host(found.window(part)), to_host(expected.window(part)), kTolerance);
  };

  alone.differentiate({0, kRows});
  shared.differentiate(Range{0, kRows}.share(group.rank(), group.size()));
  group.reduce_scatter(shared.gradients);
  // Adam's first step follows only the gradients' signs, so the weights alone would hide a wrong sum.
  const Complaint gradients = compare_in(slice, "the reduced gradient", shared.gradients, alone.gradients);
  alone.update(0);
  shared.update(group.rank());
  Complaint own =
      first_of({gradients, compare_in(slice, "the updated weight", shared.weights, alone.weights)});
  group.all_gather(shared.weights);
  // A wrong slice has now spread to all ranks. Only its owner is to blame.
  if (reduced(group, own.empty() ? 0 : 1, Reduction::max) == 1) return own;
  return compare_in(all, "the gathered weight", shared.weights, alone.weights);
}

Complaint team_exchange(Job& job) {
  const TeamGroups groups(job, Topology(job.size(), 2), {.model_groups = false});
  const int other_team = 1 - groups.index;
  Replica own(1, groups.index);
  Replica other(1, other_team);

  const DeviceBuffer<float> received("the other team's weights", other.weights.size());
  if (groups.team.rank() == 0) {  // As in training: between the team leaders, and then through the team.
    Request receiving = groups.partners.start_receive(received, other_team);
    groups.partners.send(own.weights, other_team);
    receiving.wait();
  }
  groups.team.broadcast(received, 0);
  const DeviceBuffer<float> logits("both teams' logits", 2 * kRows);
  const DeviceBuffer<float> expected("the other team's logits", kRows);
  own.predict(logits.window({groups.index * kRows, kRows}));
  other.predict(expected);
  groups.partners.all_gather(logits);
  return first_of({compare("the other team's weight", to_host(received), to_host(other.weights), kTolerance),
                   compare("the other team's logit", to_host(logits.window({other_team * kRows, kRows})),
                           to_host(expected), kTolerance)});
}

}  // namespace

std::vector<Probe> training_probes(Job& job) {
  return {{Stage::ranks, "data-parallel step", "equals the same step on one rank", data_parallel_step},
          {Stage::ranks, "team exchange", "two teams get each other's weights and logits",
           [&job](const Group&) { return team_exchange(job); },
           job.size() % 2 == 0 ? "" : "needs an even number of ranks"}};
}

}  // namespace codistill
