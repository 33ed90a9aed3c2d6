#include <map>

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/teams/peer_models.hpp"

namespace codistill {
namespace {

bool has_frozen_parameters(const Model& model) {
  return std::ranges::any_of(model.graph().parameters(), &Parameter::is_saved_frozen);
}

/// Runs copies of the other teams' weights on this team's batches. Weights cross the link between two teams
/// once, from one leader's host to the other's, and then spread inside the team. Frozen ones do so only with
/// a launch's first exchange, and from device to device.
///
/// A team saves only what it sent itself: the copy that the others use, and the one in flight. So a
/// checkpoint never waits for a transfer, and a resume sends both again.
class WeightPeers final : public PeerModels {
 public:
  WeightPeers(const ExchangeOptions& options, const PeerSetup& setup)
      : PeerModels(setup.models, setup.groups.index, setup.is_student(setup.groups.index), setup.limit),
        options_(options),
        groups_(setup.groups),
        own_(groups_.index),
        layout_(setup.models[own_].layout()),
        students_(setup.students()),
        step_transfers_(setup.transfers),
        dtype_(options.wire_dtype()),
        wire_(layout_.size() * size_of(dtype_)),
        in_use_(options.distill_overlap ? wire_.size() : 0) {
    if (groups_.team.rank() == 0) {
      leaders_ =
          setup.job.make_group("team leaders", groups_.partners.members(), Traffic::light).during(kLabel);
      if (std::ranges::any_of(setup.models, has_frozen_parameters))
        leaders_devices_ =
            setup.job.make_group("team leaders' devices", groups_.partners.members()).during(kLabel);
    }
    for (const Peer& peer : peers_)
      wires_.emplace(peer.team, leaders_ ? peer.weights.model().layout().size() * size_of(dtype_) : 0);
  }

  void before_step(Index step, const Weights& weights) override {
    const Index since_first = step - options_.distill_burn_in;
    if (since_first < 0 || since_first % options_.distill_every != 0) return poll_transfers();
    const ProfileRegion region(kWaitForTeams);
    const Stopwatch waited;
    const bool used_at_once = !options_.distill_overlap || since_first == 0;
    if (!used_at_once) use_weights_in_flight();
    copy_through_host(weights.master(), Memory::device, values_of(wire_), Memory::host);
    send(weights);
    if (used_at_once) use_weights_in_flight();
    traffic.wait_seconds += waited.seconds();
    Index bytes = layout_.value_count() * size_of(dtype_);
    for (const TypedBuffer& frozen : weights.frozen()) bytes += since_first == 0 ? frozen.buffer().size() : 0;
    traffic.bytes_sent += static_cast<double>(leaders_ ? std::ssize(students_) * bytes : 0);
  }

  void add_to(State& state) override {
    if (options_.distill_overlap)
      add_flat(state, "shared/in_use", layout_, {values_of(in_use_), Memory::host});
    add_flat(state, options_.distill_overlap ? "shared/in_flight" : "shared/in_use", layout_,
             {values_of(wire_), Memory::host});
  }

  void resume(Index step, const Weights& weights) override {
    if (step <= options_.distill_burn_in) return;
    if (options_.distill_overlap) swap_wire_with_copy_in_use();
    send(weights);
    receive();
    if (!options_.distill_overlap) return;
    swap_wire_with_copy_in_use();
    send(weights);
  }

  void finish() override {
    for (Request& transfer : transfers_) transfer.wait();
    transfers_.clear();
  }

 private:
  static constexpr const char* kLabel = "exchange weights";

  using Wire = PinnedBuffer<std::uint8_t>;

  TypedSpan values_of(const Wire& wire) const {
    return {{wire.data(), dtype_}, wire.size() / size_of(dtype_)};
  }

  std::vector<DeviceBuffer<std::uint8_t>> unsent_frozen(const Weights& weights) const {
    return bytes_of(has_frozen_weights_ ? std::span<const TypedBuffer>() : weights.frozen());
  }

  // Team by team on every leader: NCCL deadlocks otherwise.
  void send(const Weights& own) {
    if (!leaders_) return;
    for (int team = 0; team < groups_.partners.size(); ++team) {
      if (const auto peer = std::ranges::find(peers_, team, &Peer::team); peer != peers_.end()) {
        transfers_.push_back(leaders_->start_receive(wires_.at(team), team));
        for (const auto& buffer : unsent_frozen(peer->weights))
          transfers_.push_back(leaders_devices_->start_receive(buffer, team));
      }
      if (std::ranges::count(students_, team) == 0) continue;
      transfers_.push_back(leaders_->start_send(wire_, team));
      for (const auto& buffer : unsent_frozen(own))
        transfers_.push_back(leaders_devices_->start_send(buffer, team));
    }
    poll_transfers();
  }

  void poll_transfers() {
    std::erase_if(transfers_, [](Request& transfer) { return transfer.test(); });
  }

  void receive() {
    finish();
    for (Peer& peer : peers_) {
      if (leaders_) peer.weights.assign(values_of(wires_.at(peer.team)), Memory::host);
      spread(peer, groups_.team.during(kLabel), step_transfers_);
    }
    step_transfers_.before_next_kernel();
    has_frozen_weights_ = true;
  }

  void use_weights_in_flight() {
    receive();
    std::copy_n(wire_.data(), in_use_.size(), in_use_.data());
  }

  void swap_wire_with_copy_in_use() const {
    std::swap_ranges(wire_.data(), wire_.data() + wire_.size(), in_use_.data());
  }

  ExchangeOptions options_;
  const TeamGroups& groups_;
  int own_;
  const ParameterLayout& layout_;  ///< Of this team.
  std::vector<int> students_;
  std::optional<Group> leaders_;          ///< The first rank of each team, and only on those.
  std::optional<Group> leaders_devices_;  ///< The same ranks, if any weights are frozen.
  StepTransfers& step_transfers_;
  DType dtype_;
  Wire wire_;  ///< What this team sent last.
  /// With --distill-overlap, what it sent before that. Only checkpoints read it.
  Wire in_use_;
  std::map<int, Wire> wires_;  ///< What each peer sent last. Empty but on a leader.
  std::vector<Request> transfers_;
  bool has_frozen_weights_ = false;
};

}  // namespace

std::unique_ptr<Peers> make_peers(const ExchangeOptions& options, const PeerSetup& setup) {
  if (options.sync != Sync::none) return make_merging_peers(options, setup);
  if (options.distill == Distill::none) return std::make_unique<Peers>();
  if (options.distill == Distill::logit) return make_logit_peers(options, setup);
  return std::make_unique<WeightPeers>(options, setup);
}

}  // namespace codistill
