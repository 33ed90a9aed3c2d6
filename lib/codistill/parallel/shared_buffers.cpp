#include <atomic>

#include "codistill/comm/shared_memory.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/backend.hpp"
#include "codistill/core/memory_budget.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/parallel/team_buffers.hpp"

namespace codistill {
namespace {

/// Whole pages, so that each lies near the rank that uses it.
Index floats_of_a_buffer(const ParameterLayout& layout) { return divide_up(layout.size(), 1024) * 1024; }

/// For a team on the CPUs of one node: each rank reads what it needs from the others' buffers.
///
/// Two barriers a step are enough. Gradients are read between the first and the second, and written outside;
/// a rank's slices of the weights are written between them, and read outside.
class SharedBuffers final : public TeamBuffers {
 public:
  SharedBuffers(const BufferSpec& spec, std::shared_ptr<void> memory)
      : spec_(spec), memory_(std::move(memory)) {}

  bool shares_memory() const override { return true; }
  Floats weights() const override { return buffer(spec_.team.rank()); }
  Floats gradients(Index partial) const override { return buffer(spec_.team.size() + partial); }

  Floats sum_gradients(Index partials) override {
    barrier("reduce gradients");
    const Floats result = gradients(spec_.partition.partials_of(spec_.team.rank()).first);
    for (const ParameterLayout::Bucket& bucket : spec_.layout.buckets()) {
      const Range slice = bucket.slice(spec_.team.rank(), spec_.team.size());
      sum_partials(
          std::span(spec_.partition.partials()).first(partials),
          [this, &slice](Index partial) { return gradients(partial).subspan(slice); }, result.subspan(slice));
    }
    return result;
  }

  void share_weights() override {
    barrier("share weights");
    for (const ParameterLayout::Bucket& bucket : spec_.layout.buckets()) {
      for (int owner = 0; owner < spec_.team.size(); ++owner) {
        const Range slice = bucket.slice(owner, spec_.team.size());
        if (owner != spec_.team.rank()) copy(buffer(owner).subspan(slice), weights().subspan(slice));
      }
    }
  }

 private:
  Floats buffer(Index number) const {
    return {static_cast<float*>(memory_.get()) + number * floats_of_a_buffer(spec_.layout),
            spec_.layout.size()};
  }

  void barrier(const char* label) const {
    std::atomic_thread_fence(std::memory_order_release);
    spec_.team.during(label).barrier();
    std::atomic_thread_fence(std::memory_order_acquire);
  }

  BufferSpec spec_;
  std::shared_ptr<void> memory_;  ///< Each rank's weights, then each partial gradient.
};

/// False if OMPI_MCA_btl excludes shared memory, as it does when a user tests a network on one node.
bool mpi_may_share_memory() {
  const std::string layers = environment("OMPI_MCA_btl").value_or("^");
  const bool excludes = layers.starts_with('^');
  const auto names = split(layers.substr(excludes ? 1 : 0), ',');
  return excludes !=
         std::ranges::any_of(names, [](const auto& name) { return name == "vader" || name == "sm"; });
}

}  // namespace

std::unique_ptr<TeamBuffers> make_shared_buffers(const BufferSpec& spec) {
  const Group team = spec.team.during("start training");
  if (team.size() == 1 || backend::is_gpu() || !broadcast_value(team, mpi_may_share_memory())) return nullptr;
  const Index buffers = team.size() + std::ssize(spec.partition.partials());
  auto memory = share_memory(team, buffers * floats_of_a_buffer(spec.layout) * Index{sizeof(float)});
  if (!memory) return nullptr;
  if (MemoryBudget* budget = MemoryBudget::current()) {
    const Index own = 1 + spec.partition.partials_of(team.rank()).count;
    budget->count(static_cast<double>(own * floats_of_a_buffer(spec.layout)) * sizeof(float), Memory::device);
  }
  return std::make_unique<SharedBuffers>(spec, std::move(memory));
}

}  // namespace codistill
