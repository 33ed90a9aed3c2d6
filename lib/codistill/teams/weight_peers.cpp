
#include "codistill/checkpoint/model_state.hpp"
#include "codistill/teams/peers.hpp"
#include "codistill/teams/wire.hpp"

namespace codistill {
namespace {

/// Runs copies of the other teams' weights on this team's batches. Weights cross the link between two teams
/// once, between their leaders, and then spread inside the team.
///
/// A team saves only what it sent itself: the copy that the others use, and the one in flight. So a
/// checkpoint never waits for a transfer, and a resume sends both again.
template <class Wire>
class WeightPeers final : public Peers {
 public:
  WeightPeers(const ExchangeOptions& options, const PeerSetup& setup)
      : options_(options),
        groups_(setup.groups),
        teams_(groups_.partners.size()),
        layout_(setup.models[groups_.index].layout()),
        is_student_(setup.is_student(groups_.index)),
        students_(setup.students()),
        step_transfers_(setup.transfers),
        in_flight_("weights in flight", options.distill_overlap ? layout_.size() : 0) {
    if (groups_.team.rank() == 0)
      leaders_ = setup.job.make_group("team leaders", groups_.partners.members()).during(kLabel);
    for (int team = 0; team < teams_; ++team) {
      const Index size = is_student_ || team == groups_.index ? setup.models[team].layout().size() : 0;
      wire_.emplace_back("weights on the wire", size);
      copies_.emplace_back("a team's weights", size);
    }
    if (!is_student_) return;
    networks_ = Network::sharing_memory(setup.models, setup.max_rows);
    outputs_ = {"peers' outputs",
                (teams_ - 1) * aligned_size(setup.max_rows * setup.models.front().graph().output_size())};
  }

  void before_step(Index step, ConstFloats weights) override {
    const Index since_first = step - options_.distill_burn_in;
    if (since_first < 0 || since_first % options_.distill_every != 0) return poll_transfers();
    const Stopwatch waited;
    const bool used_at_once = !options_.distill_overlap || since_first == 0;
    if (!used_at_once) receive();
    if (options_.distill_overlap) copy(weights, in_flight_);
    send(weights);
    if (used_at_once) receive();
    traffic.wait_seconds += waited.seconds();
    const Index values_sent = leaders_ ? std::ssize(students_) * layout_.value_count() : 0;
    traffic.bytes_sent += static_cast<double>(values_sent) * sizeof(Wire);
  }

  TeacherOutputs teacher_outputs(Index step, const Batch& batch, ConstFloats own_outputs) override {
    if (!is_student_ || step < options_.distill_burn_in) return {};
    Index filled = 0;
    for (int team = 0; team < teams_; ++team) {
      if (team == groups_.index) continue;
      networks_[team].forward(copies_[team], batch, outputs_.subspan({filled, own_outputs.size()}));
      filled += aligned_size(own_outputs.size());
    }
    return {teams_ - 1, outputs_.data(), aligned_size(own_outputs.size())};
  }

  void add_to(State& state) override {
    add_weights(state, "shared/in_use", layout_, copies_[groups_.index]);
    if (options_.distill_overlap) add_weights(state, "shared/in_flight", layout_, in_flight_);
  }

  void resume(Index step) override {
    if (step <= options_.distill_burn_in) return;
    send(copies_[groups_.index]);
    receive();
    if (options_.distill_overlap) send(in_flight_);
  }

  void finish() override {
    for (Request& transfer : transfers_) transfer.wait();
    transfers_.clear();
  }

 private:
  static constexpr const char* kLabel = "exchange weights";

  void send(ConstFloats weights) {
    wire::encode(weights, wire_[groups_.index]);
    if (!leaders_) return;
    for (int team = 0; team < teams_; ++team) {
      if (team == groups_.index) continue;
      if (is_student_) transfers_.push_back(leaders_->start_receive(wire_[team], team));
      if (std::ranges::count(students_, team) > 0)
        transfers_.push_back(leaders_->start_send(wire_[groups_.index], team));
    }
    poll_transfers();
  }

  void poll_transfers() {
    std::erase_if(transfers_, [](Request& transfer) { return transfer.test(); });
  }

  void receive() {
    for (Request& transfer : transfers_) step_transfers_.add(std::move(transfer));
    transfers_.clear();
    step_transfers_.before_next_kernel();
    for (int team = 0; team < teams_; ++team) {
      if (is_student_ && team != groups_.index) {
        step_transfers_.add(groups_.team.during(kLabel).start_broadcast(wire_[team], 0));
      }
    }
    step_transfers_.before_next_kernel();
    for (int team = 0; team < teams_; ++team) {
      if (!wire_[team].empty()) wire::decode(wire_[team], copies_[team]);
    }
  }

  ExchangeOptions options_;
  const TeamGroups& groups_;
  int teams_;
  const ParameterLayout& layout_;  ///< Of this team.
  bool is_student_;
  std::vector<int> students_;
  std::optional<Group> leaders_;  ///< The first rank of each team, and only on those.
  std::vector<Network> networks_;
  StepTransfers& step_transfers_;
  std::vector<DeviceBuffer<Wire>> wire_;
  std::vector<DeviceBuffer<float>> copies_;
  DeviceBuffer<float> in_flight_;
  DeviceBuffer<float> outputs_;
  std::vector<Request> transfers_;
};

}  // namespace

std::unique_ptr<Peers> make_peers(const ExchangeOptions& options, const PeerSetup& setup) {
  if (options.sync != Sync::none) return make_merging_peers(options, setup);
  if (options.distill == Distill::none) return std::make_unique<Peers>();
  if (options.distill == Distill::logit) return make_logit_peers(options, setup);
  if (options.exchange_dtype == ExchangeType::bf16)
    return std::make_unique<WeightPeers<std::uint16_t>>(options, setup);
  return std::make_unique<WeightPeers<float>>(options, setup);
}

}  // namespace codistill
