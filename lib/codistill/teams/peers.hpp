#pragma once

#include <memory>
#include <optional>

#include "codistill/checkpoint/state.hpp"
#include "codistill/comm/topology.hpp"
#include "codistill/compute/loss_kernels.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/parallel/step_transfers.hpp"

namespace codistill {

enum class Distill { none, weights, logit };
enum class Sync { none, average, diloco };
enum class ExchangeType { f32, bf16, int4, int2 };

/// As --exchange-dtype takes them, in the same order.
inline std::vector<std::string> exchange_type_names() { return {"f32", "bf16", "int4", "int2"}; }
inline bool is_quantized(ExchangeType type) {
  return type == ExchangeType::int4 || type == ExchangeType::int2;
}
/// With the scales of int4 and int2.
inline double bytes_per_weight(ExchangeType type) {
  return std::array{4.0, 2.0, 132.0 / 256, 68.0 / 256}.at(static_cast<std::size_t>(type));
}

struct ExchangeOptions {
  Distill distill = Distill::none;
  Index distill_burn_in = 0;
  Index distill_every = 50;
  bool distill_overlap = false;
  ExchangeType exchange_dtype = ExchangeType::f32;
  Sync sync = Sync::none;
  Index sync_every = 50;
  Index sync_delay = 0;
  double outer_lr = 1;
  double outer_momentum = 0.5;

  DType wire_dtype() const { return exchange_dtype == ExchangeType::bf16 ? DType::bfloat16 : DType::float32; }
};

/// The names of profiling regions.
constexpr const char *kWaitForTeams = "wait for other teams", *kPeerModels = "peers";

/// What the exchange with other teams has cost this rank.
struct PeerTraffic {
  double bytes_sent = 0;
  double wait_seconds = 0;
};

/// Why a merge was refused. All teams find the same.
struct BadUpdates {
  Index step;              ///< The steps done when they were sent.
  std::vector<int> teams;  ///< The worst first.
  double excess;           ///< That one's norm over the others' median. It may be infinite.
};

/// All that a training step does with other models: it can distil from their outputs, and have its weights
/// changed by them. This base class is a team that trains alone.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual void before_step(Index /*step*/, const Weights& /*weights*/) {}

  /// Before the team's own model runs on a micro-batch.
  virtual void start_batch(Index /*step*/, const Batch& /*batch*/) {}
  /// For each chunk of that model's outputs.
  virtual TeacherOutputs teacher_outputs(Index /*step*/, Range /*rows*/, ConstFloats /*own_outputs*/) {
    return {};
  }

  /// Between the optimizer's update and the all-gather of the master weights. It may change this rank's
  /// slices of them, and no other part of the buckets, and returns whether it did.
  virtual bool after_update(Index /*step*/, Floats /*weights*/) { return false; }

  /// Whether a run that ends after so many steps still has to call merge_at_end(), which may change the same
  /// slices.
  virtual bool merges_at_end(Index /*steps*/) const { return false; }
  virtual void merge_at_end(Index /*steps*/, Floats /*weights*/) {}
  /// Where teams train one model, fills a flat buffer with the result of the last merge.
  /// Collective over the team.
  virtual void copy_merged_weights(Floats /*flat*/) {}
  /// Leaves out a merge that is under way or was refused, so that a checkpoint holds nothing of it.
  virtual void drop_round() {}

  virtual void add_to(State& /*state*/) {}
  /// After the state has been restored. All training ranks call it.
  virtual void resume(Index /*step*/, const Weights& /*weights*/) {}
  /// Waits for whatever is in flight.
  virtual void finish() {}

  PeerTraffic traffic;
  std::optional<BadUpdates> bad_updates;  ///< Once it is set, the run must not take another step.
};

struct PeerSetup {
  Job& job;
  const TeamGroups& groups;
  std::span<const Model> models;  ///< Each team's. They must agree in the sizes of input and output only.
  BatchLimit limit;               ///< Of a micro-batch.
  StepTransfers& transfers;
  std::vector<int> teacher_only = {};     ///< The teams that distil from nobody.
  std::vector<Index> rows_of_teams = {};  ///< Their weights in a merge.

  bool is_student(int team) const { return std::ranges::count(teacher_only, team) == 0; }
  /// The other teams that learn from this rank's.
  std::vector<int> students() const {
    std::vector<int> teams = rank_range(0, groups.partners.size());
    std::erase_if(teams, [this](int team) { return team == groups.index || !is_student(team); });
    return teams;
  }
};

/// Collective over the training ranks.
std::unique_ptr<Peers> make_peers(const ExchangeOptions& options, const PeerSetup& setup);

std::unique_ptr<Peers> make_logit_peers(const ExchangeOptions& options, const PeerSetup& setup);
std::unique_ptr<Peers> make_merging_peers(const ExchangeOptions& options, const PeerSetup& setup);

/// After a merge. A delayed or rounded difference could push a small running variance below 0.
void clamp_variances(const Model& model, Floats weights);

}  // namespace codistill
