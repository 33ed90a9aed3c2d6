#include <utility>

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/teams/partner_exchange.hpp"

namespace codistill {
namespace {

std::vector<Range> ranges_in_shard(const std::vector<ParameterLayout::Slice>& parts) {
  std::vector<Range> ranges(parts.size());
  std::ranges::transform(parts, ranges.begin(), &ParameterLayout::Slice::in_shard);
  return ranges;
}

/// Teams train one model, and merge their weights every so many steps. A rank merges only its shard, with its
/// partners in the other teams. All buffers here are such a shard, and lie on the host.
///
/// Every team adds up the same terms in the same order, so all get the same bits. A checkpoint never waits
/// for a transfer: a resume sends it again.
class MergingPeers final : public Peers {
 public:
  MergingPeers(const ExchangeOptions& options, const PeerSetup& setup)
      : options_(options),
        model_(setup.models.front()),
        layout_(model_.layout()),
        team_(setup.groups.team.during(kLabel)),
        step_transfers_(setup.transfers),
        slices_(layout_.slices_of(team_.rank(), ParameterLayout::with_statistics)),
        parts_(layout_.parts_of(team_.rank(), ParameterLayout::with_statistics)),
        size_(layout_.size() / team_.size()),
        outer_(options, layout_.shard_size(), size_),
        codec_(options.exchange_dtype, ranges_in_shard(parts_), layout_.shard_size(), outer_.merged().span()),
        exchange_(setup.job.make_group("merging partners", setup.groups.partners.members(), Traffic::light)
                      .during(kLabel),
                  codec_, setup.rows_of_teams, size_),
        kept_(is_quantized(options.exchange_dtype) ||
                      (options.exchange_dtype == ExchangeType::bf16 && options.sync_delay > 0)
                  ? size_
                  : 0) {}

  void before_step(Index step, const Weights& weights) override {
    if (step == 0) take_shard(weights.master(), outer_.merged().data());
    exchange_.poll();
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
    if (!codec_.residual().empty())
      add_shard(state, "sync/residual", layout_, team_.rank(), codec_.residual());
    state.counters.insert(state.counters.end(),
                          {{"sync_sent_step", &sent_step_}, {"sync_merged_step", &merged_step_}});
  }

  void resume(Index /*step*/, const Weights& /*weights*/) override {
    if (!is_pending()) return;
    codec_.encode(0, kept_.span(), exchange_.own_update());
    exchange_.start();
  }

  void finish() override { exchange_.wait(); }

 private:
  static constexpr const char* kLabel = "merge weights";

  Index sent_at() const { return static_cast<Index>(sent_step_); }
  bool is_pending() const { return sent_step_ > merged_step_; }
  /// The weights that were sent last. Null if nothing needs them.
  float* sent() const {
    if (options_.exchange_dtype == ExchangeType::f32) return reinterpret_cast<float*>(exchange_.own_update());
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

  void send(Index steps, ConstFloats weights) {
    const ProfileRegion region("merge");
    const Stopwatch waited;
    if (sent() != nullptr) take_shard(weights, sent());
    codec_.encode(0, kept_.span(), exchange_.own_update());
    for (const ParameterLayout::Slice& part : parts_) {
      if (sent() != nullptr) break;
      Index first = part.in_shard.first;
      visit_on_host(weights.subspan(part.range), [&](std::span<const float> own) {
        codec_.encode(std::exchange(first, first + std::ssize(own)), own, exchange_.own_update());
      });
    }
    traffic.bytes_sent += exchange_.start();
    sent_step_ = static_cast<double>(steps);
    traffic.wait_seconds += waited.seconds();
  }

  void merge(Index steps, Floats weights) {
    const ProfileRegion region("merge");
    const Stopwatch waited;
    {
      const ProfileRegion waiting(kWaitForTeams);
      exchange_.wait();
    }
    std::vector<double> norms = exchange_.squared_norms();
    team_.all_reduce(norms);
    bad_updates = find_bad_updates(norms, sent_at());
    if (bad_updates) return;
    codec_.keep_residual(sent(), exchange_.own_update());
    exchange_.take_outer_step(outer_);
    steps == sent_at() ? put_merged_shard(weights) : add_merged_change(weights);
    share_running_statistics(weights);
    merged_step_ = sent_step_;
    traffic.wait_seconds += waited.seconds();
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
    clamp_variances(model_, weights);
  }

  ExchangeOptions options_;
  const Model& model_;
  const ParameterLayout& layout_;
  Group team_;
  StepTransfers& step_transfers_;
  std::vector<ParameterLayout::Slice> slices_, parts_;
  Index size_;
  OuterOptimizer outer_;
  UpdateCodec codec_;
  PartnerExchange exchange_;
  PinnedBuffer<float> kept_;  ///< The weights that were sent, where the update does not hold them.
  /// The steps done when the weights were last sent, and when those of the last merge were.
  double sent_step_ = 0, merged_step_ = 0;
};

}  // namespace

void clamp_variances(const Model& model, Floats weights) {
  for (int number = 0; const Parameter& parameter : model.graph().parameters()) {
    const Floats values = weights.subspan(model.range_of(number++));
    if (parameter.is_variance) activate(Activation::relu, values, values, {});
  }
}

std::unique_ptr<Peers> make_merging_peers(const ExchangeOptions& options, const PeerSetup& setup) {
  return std::make_unique<MergingPeers>(options, setup);
}

}  // namespace codistill
