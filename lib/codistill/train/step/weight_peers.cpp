#include <algorithm>

#include "codistill/compute/bfloat16.hpp"
#include "codistill/train/saving/model_state.hpp"
#include "codistill/train/step/peers.hpp"

namespace codistill {
namespace {

void encode(ConstFloats weights, Floats wire) { copy(weights, wire); }
void decode(ConstFloats wire, Floats weights) { copy(wire, weights); }
void encode(ConstFloats weights, DeviceSpan<std::uint16_t> wire) { to_bfloat16(weights, wire); }
void decode(DeviceSpan<const std::uint16_t> wire, Floats weights) { from_bfloat16(wire, weights); }

/// Runs copies of the other teams' weights on this team's batches. Weights cross the link between two teams
/// once, between their leaders, and then spread inside the team.
///
/// A team saves only what it sent itself: the copy that the others use, and the one in flight. So a
/// checkpoint never waits for a transfer, and a resume sends both again.
template <class Wire>
class WeightPeers final : public Peers {
 public:
  WeightPeers(const Context& context, const Plan& plan, const TeamGroups& groups, Model& model,
              StepTransfers& step_transfers)
      : options_(context.options),
        topology_(context.topology),
        groups_(groups),
        model_(model),
        step_transfers_(step_transfers),
        in_flight_("weights in flight", options_.distill_overlap ? model.layout().size() : 0),
        outputs_("peers' outputs", (topology_.teams() - 1) * aligned_size(plan.pass_rows * model.outputs())) {
    if (groups.team.rank() == 0) {
      leaders_ = context.job.make_group("team leaders", topology_.partners(0)).during(kLabel);
    }
    for (int team = 0; team < topology_.teams(); ++team) {
      wire_.emplace_back("weights on the wire", model.layout().size());
      copies_.emplace_back("a team's weights", model.layout().size());
    }
  }

  void before_step(Index step, ConstFloats weights) override {
    const Index since_first = step - options_.distill_burn_in;
    if (since_first < 0 || since_first % options_.distill_every != 0) return move_transfers_on();
    const Stopwatch waited;
    const bool used_at_once = !options_.distill_overlap || since_first == 0;
    if (!used_at_once) adopt();
    if (options_.distill_overlap) copy(weights, in_flight_);
    send(weights);
    if (used_at_once) adopt();
    traffic.wait_seconds += waited.seconds();
    const Index values_sent = leaders_ ? (topology_.teams() - 1) * model_.layout().parameter_count() : 0;
    traffic.bytes_sent += static_cast<double>(values_sent) * sizeof(Wire);
  }

  ConstFloats outputs(Index step, const Batch& batch, ConstFloats own_outputs) override {
    if (step < options_.distill_burn_in) return {};
    Index filled = 0;
    for (int team = 0; team < topology_.teams(); ++team) {
      if (team == groups_.index) continue;
      model_.predict(copies_[team], batch, outputs_.window({filled, own_outputs.size()}));
      filled += aligned_size(own_outputs.size());
    }
    return outputs_.first(filled);
  }

  void add_to(State& state) override {
    add_weights(state, "shared/in_use", model_.layout(), copies_[groups_.index]);
    if (options_.distill_overlap) add_weights(state, "shared/in_flight", model_.layout(), in_flight_);
  }

  void resume(Index step) override {
    if (step <= options_.distill_burn_in) return;
    send(copies_[groups_.index]);
    adopt();
    if (options_.distill_overlap) send(in_flight_);
  }

  void finish() override {
    for (Request& transfer : transfers_) transfer.wait();
    transfers_.clear();
  }

 private:
  static constexpr const char* kLabel = "exchange weights";

  void send(ConstFloats weights) {
    encode(weights, wire_[groups_.index]);
    if (!leaders_) return;
    for (int team = 0; team < topology_.teams(); ++team) {
      if (team == groups_.index) continue;
      transfers_.push_back(leaders_->start_receive(wire_[team], team));
      transfers_.push_back(leaders_->start_send(wire_[groups_.index], team));
    }
    move_transfers_on();
  }

  void move_transfers_on() {
    std::erase_if(transfers_, [](Request& transfer) { return transfer.test(); });
  }

  void adopt() {
    for (Request& transfer : transfers_) step_transfers_.add(std::move(transfer));
    transfers_.clear();
    step_transfers_.before_next_kernel();
    for (int team = 0; team < topology_.teams(); ++team) {
      if (team != groups_.index) {
        step_transfers_.add(groups_.team.during(kLabel).start_broadcast(wire_[team], 0));
      }
    }
    step_transfers_.before_next_kernel();
    for (int team = 0; team < topology_.teams(); ++team) decode(wire_[team], copies_[team]);
  }

  const TrainOptions& options_;
  const Topology& topology_;
  const TeamGroups& groups_;
  std::optional<Group> leaders_;  ///< The first rank of each team, and only on those.
  Model& model_;
  StepTransfers& step_transfers_;
  std::vector<DeviceBuffer<Wire>> wire_;
  std::vector<DeviceBuffer<float>> copies_;
  DeviceBuffer<float> in_flight_;
  DeviceBuffer<float> outputs_;
  std::vector<Request> transfers_;
};

}  // namespace

std::unique_ptr<Peers> make_weight_peers(const Context& context, const Plan& plan, const TeamGroups& groups,
                                         Model& model, StepTransfers& transfers) {
  if (context.options.exchange_dtype == ExchangeType::bf16) {
    return std::make_unique<WeightPeers<std::uint16_t>>(context, plan, groups, model, transfers);
  }
  return std::make_unique<WeightPeers<float>>(context, plan, groups, model, transfers);
}

}  // namespace codistill
