#include <array>
#include <numeric>
#include <utility>

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/teams/outer_optimizer.hpp"

namespace codistill {
namespace {

/// Teams train one model, and merge their weights every so many steps. A rank merges only its shard, with its
/// partners in the other teams. All buffers here are such a shard, and lie on the host.
///
/// A team's outer gradient is the last merge's weights less its own. In bfloat16 that is what travels, since
/// it keeps far more of a period's progress than the weights would. In float32 the weights do, which saves a
/// copy. Every team adds up the same terms in the same order, so all get the same bits. A checkpoint never
/// waits for a transfer: a resume sends it again.
class MergingPeers final : public Peers {
 public:
  MergingPeers(const ExchangeOptions& options, const PeerSetup& setup)
      : options_(options),
        model_(setup.models.front()),
        layout_(model_.layout()),
        team_(setup.groups.team.during(kLabel)),
        partners_(setup.job.make_group("merging partners", setup.groups.partners.members(), Traffic::light)
                      .during(kLabel)),
        step_transfers_(setup.transfers),
        rows_(setup.rows_of_teams),
        slices_(layout_.slices_of(team_.rank(), ParameterLayout::with_statistics)),
        size_(layout_.size() / team_.size()),
        outer_(options, layout_.shard_size(), size_),
        dtype_(options.wire_dtype()),
        wire_(partners_.size() * size_ * size_of(dtype_)),
        kept_(dtype_ == DType::bfloat16 && options.sync_delay > 0 ? size_ : 0) {
    for (const ParameterLayout::Slice& part :
         layout_.parts_of(team_.rank(), ParameterLayout::with_statistics))
      own_values_ += part.range.count;
  }

  void before_step(Index step, const Weights& weights) override {
    if (step == 0) take_shard(weights.master(), outer_.merged().data());
    transfer_.test();
  }

  bool after_update(Index step, Floats weights) override {
    const Index steps = step + 1;
    if (steps % options_.sync_every == 0) send(steps, weights);
    const bool is_due = is_pending() && steps == sent_at() + options_.sync_delay;
    if (is_due) merge(steps, weights);
    return is_due && !bad_updates;
  }

  bool merges_at_end(Index steps) const override { return is_pending() || sent_at() != steps; }

  void merge_at_end(Index steps, Floats weights) override {
    if (is_pending()) merge(steps, weights);
    if (sent_at() == steps || bad_updates) return;
    send(steps, weights);
    merge(steps, weights);
  }

  void copy_merged_weights(Floats flat) override {
    put_merged_shard(flat);
    for (const ParameterLayout::Bucket& bucket : layout_.buckets())
      step_transfers_.before_next_kernel(team_.start_all_gather(flat.subspan(bucket.range)));
    share_running_statistics(flat);
  }

  void drop_round() override {
    sent_step_ = merged_step_;
    if (sent() != nullptr) std::ranges::copy(outer_.merged().span(), sent());
  }

  void add_to(State& state) override {
    constexpr auto kAll = ParameterLayout::with_statistics;
    add_shard(state, "sync/merged", layout_, team_.rank(), outer_.merged(), kAll);
    if (options_.sync_delay > 0)
      add_shard(state, "sync/sent", layout_, team_.rank(), {Floats(sent(), size_), Memory::host}, kAll);
    if (!outer_.momentum().empty())
      add_shard(state, "sync/momentum_buffer", layout_, team_.rank(), outer_.momentum());
    state.counters.insert(state.counters.end(),
                          {{"sync_sent_step", &sent_step_}, {"sync_merged_step", &merged_step_}});
  }

  void resume(Index /*step*/, const Weights& /*weights*/) override {
    if (!is_pending()) return;
    if (dtype_ == DType::bfloat16) encode(0, kept_.span());
    transfer_ = partners_.start_all_gather(wire_);
  }

  void finish() override { transfer_.wait(); }

 private:
  static constexpr const char* kLabel = "merge weights";
  static constexpr Index kBlock = 4096;

  Index sent_at() const { return static_cast<Index>(sent_step_); }
  bool is_pending() const { return sent_step_ > merged_step_; }
  TypedPointer wire_of(int team) const { return TypedPointer(wire_.data(), dtype_) + team * size_; }
  /// The weights that were sent last. Null if nothing needs them.
  float* sent() const {
    if (dtype_ == DType::float32) return wire_of(partners_.rank()).as<float>();
    return kept_.empty() ? nullptr : kept_.data();
  }

  void take_shard(ConstFloats weights, float* shard) const {
    for (const ParameterLayout::Slice& slice : slices_)
      copy_to_host(weights.subspan(slice.range), std::span(shard + slice.in_shard.first, slice.range.count));
  }

  void put_merged_shard(Floats weights) const {
    for (const ParameterLayout::Slice& slice : slices_)
      copy_to_device(outer_.merged().span().subspan(slice.in_shard.first, slice.range.count),
                     weights.subspan(slice.range));
  }

  /// Writes the outer gradient of some of this rank's weights to the wire.
  void encode(Index first, std::span<const float> own) const {
    BFloat16* wire = wire_of(partners_.rank()).as<BFloat16>() + first;
    const float* merged = outer_.merged().data() + first;
    for (std::size_t i = 0; i < own.size(); ++i) wire[i] = merged[i] - own[i];
  }

  void send(Index steps, ConstFloats weights) {
    const ProfileRegion region("merge");
    const Stopwatch waited;
    if (sent() != nullptr) take_shard(weights, sent());
    for (const ParameterLayout::Slice& slice : slices_) {
      if (dtype_ == DType::float32) break;
      Index first = slice.in_shard.first;
      visit_on_host(weights.subspan(slice.range), [&](std::span<const float> own) {
        encode(std::exchange(first, first + std::ssize(own)), own);
      });
    }
    transfer_ = partners_.start_all_gather(wire_);
    sent_step_ = static_cast<double>(steps);
    traffic.bytes_sent += static_cast<double>((partners_.size() - 1) * own_values_ * size_of(dtype_));
    traffic.wait_seconds += waited.seconds();
  }

  void merge(Index steps, Floats weights) {
    const ProfileRegion region("merge");
    const Stopwatch waited;
    {
      const ProfileRegion waiting(kWaitForTeams);
      std::exchange(transfer_, {}).wait();
    }
    bad_updates = find_bad_updates(squared_norms(), sent_at());
    if (bad_updates) return;
    take_outer_step();
    steps == sent_at() ? put_merged_shard(weights) : add_merged_change(weights);
    share_running_statistics(weights);
    merged_step_ = sent_step_;
    traffic.wait_seconds += waited.seconds();
  }

  /// sum += factor * a team's outer gradient, in one block.
  void add_outer_gradient(int team, Range block, float factor, std::array<float, kBlock>& sum) const {
    const float* merged = outer_.merged().data() + block.first;
    (wire_of(team) + block.first).visit([&]<class T>(const T* wire) {
      for (Index i = 0; i < block.count; ++i)
        sum[i] += factor * (std::is_same_v<T, float> ? merged[i] - wire[i] : static_cast<float>(wire[i]));
    });
  }

  /// Of each team's whole outer gradient. Running statistics count only if they are not finite.
  std::vector<double> squared_norms() const {
    std::vector<double> norms(partners_.size());
    for (int team = 0; team < partners_.size(); ++team) {
      std::array<double, kBlock> squares{};
      for (const Range block : Range{0, size_}.blocks(kBlock)) {
        std::array<float, kBlock> gradient{};
        add_outer_gradient(team, block, 1, gradient);
        for (Index i = std::max<Index>(layout_.shard_size() - block.first, 0); i < block.count; ++i)
          gradient[i] *= 0;
        for (Index i = 0; i < kBlock; ++i) squares[i] += static_cast<double>(gradient[i]) * gradient[i];
        heartbeat();
      }
      norms[team] = std::accumulate(squares.begin(), squares.end(), 0.0);
    }
    team_.all_reduce(norms);
    return norms;
  }

  void take_outer_step() const {
    const auto all_rows = static_cast<double>(std::reduce(rows_.begin(), rows_.end()));
    for (const Range block : Range{0, size_}.blocks(kBlock)) {
      std::array<float, kBlock> mean{};
      for (int team = 0; team < partners_.size(); ++team)
        add_outer_gradient(team, block, static_cast<float>(static_cast<double>(rows_[team]) / all_rows),
                           mean);
      outer_.update(block.first, std::span(mean).first(block.count));
      heartbeat();
    }
  }

  /// The team keeps what it has learnt since it sent its weights.
  void add_merged_change(Floats weights) const {
    for (const ParameterLayout::Slice& slice : slices_) {
      update_on_host(weights.subspan(slice.range), [&](std::span<float> own, Index first) {
        const float *merged = outer_.merged().data() + slice.in_shard.first + first,
                    *before = sent() + slice.in_shard.first + first;
        for (std::size_t i = 0; i < own.size(); ++i) own[i] += merged[i] - before[i];
      });
    }
  }

  /// They lie outside the buckets, so the step's all-gather leaves them out.
  void share_running_statistics(Floats weights) {
    if (layout_.statistics().count == 0) return;
    step_transfers_.before_next_kernel(team_.start_all_gather(weights.subspan(layout_.statistics())));
    // A delayed or rounded difference could push a small variance below 0.
    for (int number = 0; const Parameter& parameter : model_.graph().parameters()) {
      const Floats values = weights.subspan(model_.range_of(number++));
      if (parameter.is_variance) activate(Activation::relu, values, values, {});
    }
  }

  ExchangeOptions options_;
  const Model& model_;
  const ParameterLayout& layout_;
  Group team_, partners_;
  StepTransfers& step_transfers_;
  std::vector<Index> rows_;
  std::vector<ParameterLayout::Slice> slices_;
  Index size_, own_values_ = 0;
  OuterOptimizer outer_;
  DType dtype_;
  PinnedBuffer<std::uint8_t> wire_;  ///< [teams, size] of that dtype.
  PinnedBuffer<float> kept_;         ///< The weights that were sent, where the wire does not hold them.
  Request transfer_;
  /// The steps done when the weights were last sent, and when those of the last merge were.
  double sent_step_ = 0, merged_step_ = 0;
};

}  // namespace

std::unique_ptr<Peers> make_merging_peers(const ExchangeOptions& options, const PeerSetup& setup) {
  return std::make_unique<MergingPeers>(options, setup);
}

}  // namespace codistill
