#include "codistill/core/profile.hpp"
#include "codistill/teams/peers.hpp"

namespace codistill {
namespace {

/// Partners hold the same rows, and exchange the outputs of their own forward passes.
class LogitPeers final : public Peers {
 public:
  LogitPeers(const ExchangeOptions& options, const PeerSetup& setup)
      : transfers_(setup.transfers),
        partners_(setup.groups.partners.during("exchange logits")),
        burn_in_(options.distill_burn_in),
        is_student_(setup.is_student(partners_.rank())),
        students_(setup.students()),
        gathered_(
            "partners' outputs",
            partners_.size() * aligned_size(setup.models.front().graph().chunk_size(setup.limit.rows))) {}

  TeacherOutputs teacher_outputs(Index step, Range /*rows*/, ConstFloats own_outputs) override {
    if (step < burn_in_) return {};
    const Index size = aligned_size(own_outputs.size());
    const int others = partners_.size() - 1;
    copy(own_outputs, gathered_.subspan({partners_.rank() * size, size}));
    const ProfileRegion region(kWaitForTeams);
    const Stopwatch waited;
    start_exchange(size);
    transfers_.before_next_kernel();
    traffic.wait_seconds += waited.seconds();
    traffic.bytes_sent += static_cast<double>(std::ssize(students_) * own_outputs.size()) * sizeof(float);
    return {is_student_ ? others : 0, gathered_.data(), size, partners_.rank()};
  }

 private:
  void start_exchange(Index size) {
    const int own = partners_.rank();
    if (is_student_ && std::ssize(students_) == partners_.size() - 1)
      return transfers_.add(partners_.start_all_gather(gathered_.first(partners_.size() * size)));
    for (int team = 0; team < partners_.size(); ++team) {
      if (is_student_ && team != own)
        transfers_.add(partners_.start_receive(gathered_.subspan({team * size, size}), team));
      if (std::ranges::count(students_, team) > 0)
        transfers_.add(partners_.start_send(gathered_.subspan({own * size, size}), team));
    }
  }

  StepTransfers& transfers_;
  Group partners_;
  Index burn_in_;
  bool is_student_;
  std::vector<int> students_;
  DeviceBuffer<float> gathered_;
};

}  // namespace

std::unique_ptr<Peers> make_logit_peers(const ExchangeOptions& options, const PeerSetup& setup) {
  return std::make_unique<LogitPeers>(options, setup);
}

}  // namespace codistill
