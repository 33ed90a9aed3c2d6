#include <atomic>

#include "codistill/comm/shared_memory.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/backend.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/step/team_buffers.hpp"

namespace codistill {
namespace {

/// Whole pages, so that each lies near the rank that uses it.
Index floats_of_a_buffer(const Layout& layout) { return divide_up(layout.size(), 1024) * 1024; }

/// For a team on the processors of one node: each rank reads what it needs from the others' buffers.
///
/// Two barriers a step are enough. Gradients are read between the first and the second, and written outside;
/// a rank's slices of the weights are written between them, and read outside.
class SharedBuffers final : public TeamBuffers {
 public:
  SharedBuffers(const TeamSeat& seat, std::shared_ptr<void> memory)
      : seat_(seat), memory_(std::move(memory)) {}

  Floats weights() const override { return buffer(seat_.team.rank()); }
  Floats gradients(Index term) const override { return buffer(seat_.team.size() + term); }

  Floats sum_gradients(Index terms) override {
    meet("reduce gradients");
    const Floats home = gradients(seat_.cut.terms_of(seat_.team.rank()).first);
    for (const Layout::Bucket& bucket : seat_.layout.buckets()) {
      const Range slice = bucket.slice(seat_.team.rank(), seat_.team.size());
      sum_terms(
          std::span(seat_.cut.terms()).first(terms),
          [this, &slice](Index term) { return gradients(term).window(slice); }, home.window(slice));
    }
    return home;
  }

  void share_weights() override {
    meet("share weights");
    for (const Layout::Bucket& bucket : seat_.layout.buckets()) {
      for (int owner = 0; owner < seat_.team.size(); ++owner) {
        const Range slice = bucket.slice(owner, seat_.team.size());
        if (owner != seat_.team.rank()) copy(buffer(owner).window(slice), weights().window(slice));
      }
    }
  }

 private:
  Floats buffer(Index number) const {
    return {static_cast<float*>(memory_.get()) + number * floats_of_a_buffer(seat_.layout),
            seat_.layout.size()};
  }

  void meet(const char* label) const {
    std::atomic_thread_fence(std::memory_order_release);
    seat_.team.during(label).barrier();
    std::atomic_thread_fence(std::memory_order_acquire);
  }

  TeamSeat seat_;
  std::shared_ptr<void> memory_;  ///< Each rank's weights, then each term's gradients.
};

/// Whoever keeps Open MPI from sharing memory, to try a network on one node, means this too.
bool mpi_may_share_memory() {
  const std::string layers = environment("OMPI_MCA_btl").value_or("^");
  const bool excludes = layers.starts_with('^');
  const auto names = split(layers.substr(excludes ? 1 : 0), ',');
  return excludes != std::any_of(names.begin(), names.end(),
                                 [](const auto& name) { return name == "vader" || name == "sm"; });
}

}  // namespace

std::unique_ptr<TeamBuffers> make_shared_buffers(const TeamSeat& seat) {
  const Group team = seat.team.during("start training");
  if (team.size() == 1 || backend::is_gpu() || !from_root(team, mpi_may_share_memory())) return nullptr;
  const Index buffers = team.size() + std::ssize(seat.cut.terms());
  auto memory = share_memory(team, buffers * floats_of_a_buffer(seat.layout) * Index{sizeof(float)});
  return memory ? std::make_unique<SharedBuffers>(seat, std::move(memory)) : nullptr;
}

}  // namespace codistill
