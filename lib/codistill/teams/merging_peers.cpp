#include <numeric>
#include <utility>

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/teams/peers.hpp"
#include "codistill/teams/wire.hpp"

namespace codistill {
namespace {

/// Teams train one model, and merge their weights every so many steps: by averaging, or with DiLoCo's outer
/// optimizer. A rank merges only its shard, with its partners in the other teams. All buffers here are such a
/// shard, with the running statistics at its end.
///
/// What travels is the outer gradient: the last merge's weights less a team's own. In bfloat16 that keeps far
/// more of a period's progress than the weights would. Every team adds up the same terms in the same order,
/// so all get the same bits. A checkpoint never waits for a transfer: a resume sends it again.
template <class Wire>
class MergingPeers final : public Peers {
 public:
  MergingPeers(const ExchangeOptions& options, const PeerSetup& setup)
      : options_(options),
        layout_(setup.models.front().layout()),
        team_(setup.groups.team.during(kLabel)),
        partners_(setup.job.make_group("merging partners", setup.groups.partners.members()).during(kLabel)),
        step_transfers_(setup.transfers),
        rows_(setup.rows_of_teams),
        slices_(layout_.slices_of(team_.rank(), ParameterLayout::with_buffers)),
        merged_("merged weights", layout_.size() / team_.size()),
        sent_("weights that were sent", options.sync_delay > 0 ? merged_.size() : 0),
        momentum_("outer momentum", options.sync == Sync::diloco ? layout_.shard_size() : 0),
        gradient_("outer gradient", merged_.size()),
        scratch_("a team's outer gradient", merged_.size()),
        // A multiple of 16 bytes in either type.
        stride_(2 * aligned_size(divide_up(merged_.size(), 2))),
        wire_("outer gradients on the wire", partners_.size() * stride_) {
    for (const ParameterLayout::Slice& part : layout_.parts_of(team_.rank(), ParameterLayout::with_buffers))
      own_values_ += part.range.count;
  }

  void before_step(Index step, ConstFloats weights) override {
    if (step == 0) take_shard(weights, merged_);
    transfer_.test();
  }

  void after_update(Index step, Floats weights) override {
    const Index steps = step + 1;
    if (steps % options_.sync_every == 0) send(steps, weights);
    if (is_pending() && steps == sent_at() + options_.sync_delay) merge(steps, weights);
  }

  bool merges_at_end(Index steps) const override { return is_pending() || sent_at() != steps; }

  void merge_at_end(Index steps, Floats weights) override {
    if (is_pending()) merge(steps, weights);
    if (sent_at() == steps) return;
    send(steps, weights);
    merge(steps, weights);
  }

  void copy_merged_weights(Floats weights) override {
    put_shard(merged_, weights);
    for (const ParameterLayout::Bucket& bucket : layout_.buckets())
      step_transfers_.before_next_kernel(team_.start_all_gather(weights.subspan(bucket.range)));
    share_running_statistics(weights);
  }

  void add_to(State& state) override {
    add_shard(state, "sync/merged", layout_, team_.rank(), merged_, ParameterLayout::with_buffers);
    if (!sent_.empty())
      add_shard(state, "sync/sent", layout_, team_.rank(), sent_, ParameterLayout::with_buffers);
    if (!momentum_.empty()) add_shard(state, "sync/momentum_buffer", layout_, team_.rank(), momentum_);
    state.counters.insert(state.counters.end(),
                          {{"sync_sent_step", &sent_step_}, {"sync_merged_step", &merged_step_}});
  }

  void resume(Index /*step*/) override {
    if (is_pending()) start_transfer(sent_);
  }

  void finish() override { transfer_.wait(); }

 private:
  static constexpr const char* kLabel = "merge weights";

  Index sent_at() const { return static_cast<Index>(sent_step_); }
  bool is_pending() const { return sent_step_ > merged_step_; }
  DeviceSpan<Wire> wire_of(int team) const { return wire_.subspan({team * stride_, merged_.size()}); }

  void take_shard(ConstFloats weights, Floats shard) const {
    for (const ParameterLayout::Slice& slice : slices_)
      copy(weights.subspan(slice.range), shard.subspan(slice.in_shard));
  }

  void put_shard(ConstFloats shard, Floats weights) const {
    for (const ParameterLayout::Slice& slice : slices_)
      copy(shard.subspan(slice.in_shard), weights.subspan(slice.range));
  }

  void send(Index steps, ConstFloats weights) {
    const Stopwatch waited;
    const Floats own = sent_.empty() ? scratch_ : sent_;
    take_shard(weights, own);
    start_transfer(own);
    sent_step_ = static_cast<double>(steps);
    traffic.bytes_sent += static_cast<double>((partners_.size() - 1) * own_values_) * sizeof(Wire);
    traffic.wait_seconds += waited.seconds();
  }

  void start_transfer(ConstFloats own) {
    copy(merged_, gradient_);
    add_scaled(gradient_, -1, own);
    wire::encode(gradient_, wire_of(partners_.rank()));
    transfer_ = partners_.start_all_gather(wire_);
  }

  void merge(Index steps, Floats weights) {
    const Stopwatch waited;
    step_transfers_.before_next_kernel(std::exchange(transfer_, {}));
    average_gradients();
    take_outer_step();
    if (steps == sent_at()) {
      put_shard(merged_, weights);
    } else {
      // The team keeps what it has learnt since it sent its weights.
      copy(merged_, scratch_);
      add_scaled(scratch_, -1, sent_);
      for (const ParameterLayout::Slice& slice : slices_)
        add_elements(weights.subspan(slice.range), scratch_.subspan(slice.in_shard));
    }
    share_running_statistics(weights);
    merged_step_ = sent_step_;
    traffic.wait_seconds += waited.seconds();
  }

  void average_gradients() {
    const auto all_rows = static_cast<double>(std::reduce(rows_.begin(), rows_.end()));
    zero(gradient_);
    for (int team = 0; team < partners_.size(); ++team) {
      wire::decode(wire_of(team), scratch_);
      add_scaled(gradient_, static_cast<float>(static_cast<double>(rows_[team]) / all_rows), scratch_);
    }
  }

  /// SGD with Nesterov momentum, for DiLoCo's trained weights. All else takes a plain step of 1, which gives
  /// the mean.
  void take_outer_step() {
    const Range trained{0, momentum_.size()}, averaged{trained.end(), merged_.size() - trained.end()};
    add_scaled(merged_.subspan(averaged), -1, gradient_.subspan(averaged));
    if (momentum_.empty()) return;
    const auto momentum = static_cast<float>(options_.outer_momentum);
    const Floats gradient = gradient_.subspan(trained), velocity = scratch_.subspan(trained);
    copy(gradient, velocity);
    add_scaled(velocity, momentum, momentum_);
    copy(velocity, momentum_);
    add_scaled(gradient, momentum, velocity);
    add_scaled(merged_.subspan(trained), -static_cast<float>(options_.outer_lr), gradient);
  }

  /// They lie outside the buckets, so the step's all-gather leaves them out.
  void share_running_statistics(Floats weights) {
    if (layout_.buffers().count == 0) return;
    step_transfers_.before_next_kernel(team_.start_all_gather(weights.subspan(layout_.buffers())));
    // A delayed or rounded difference could push a small variance below 0.
    for (const ParameterLayout::Entry& tensor : layout_.tensors()) {
      const Floats values = weights.subspan(tensor.range);
      if (tensor.name.ends_with(".running_var")) activate(Activation::relu, values, values, {});
    }
  }

  ExchangeOptions options_;
  const ParameterLayout& layout_;
  Group team_, partners_;
  StepTransfers& step_transfers_;
  std::vector<Index> rows_;
  std::vector<ParameterLayout::Slice> slices_;
  Index own_values_ = 0;
  DeviceBuffer<float> merged_, sent_, momentum_, gradient_, scratch_;
  Index stride_;
  DeviceBuffer<Wire> wire_;  ///< [teams, stride]
  Request transfer_;
  /// The steps done when the weights were last sent, and when those of the last merge were.
  double sent_step_ = 0, merged_step_ = 0;
};

}  // namespace

std::unique_ptr<Peers> make_merging_peers(const ExchangeOptions& options, const PeerSetup& setup) {
  if (options.exchange_dtype == ExchangeType::bf16)
    return std::make_unique<MergingPeers<std::uint16_t>>(options, setup);
  return std::make_unique<MergingPeers<float>>(options, setup);
}

}  // namespace codistill
