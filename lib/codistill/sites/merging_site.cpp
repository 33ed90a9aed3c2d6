#include <utility>

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/sites/rounds.hpp"
#include "codistill/sites/upkeep.hpp"

namespace codistill {
namespace {

/// --sync among sites. The first rank encodes the team's update, merges the round, and broadcasts the
/// weights.
///
/// A site that a round has left out drops its update and its residual, takes the newest merge, and goes on
/// from that merge's step. A checkpoint never waits for a round: a resume collects it again, and what the
/// site has published stands.
class MergingSite final : public SiteRounds, public Peers {
 public:
  explicit MergingSite(const SiteSetup& setup)
      : site_(setup.site),
        team_(setup.team.during("merge with other sites")),
        transfers_(setup.transfers),
        model_(setup.models.front()),
        rows_(setup.rows),
        has_delay_(setup.options().sync_delay > 0),
        validates_(setup.validates),
        joint_(std::make_shared<JointModel>(
            setup.options(), JointModel::Length{setup.steps_per_epoch, setup.total_steps, setup.validates},
            model_.layout(), site_.roster(), is_first())),
        sent_(joint_->outer().merged().size()),
        has_momentum_(setup.options().sync == Sync::diloco),
        has_residual_(is_quantized(setup.options().exchange_dtype)) {}

  Peers& peers() override { return *this; }

  void begin(const Weights& weights, bool is_resumed, BestOfSites best,
             const std::pair<int, Message>& founder) override {
    best_.emplace(best);
    joint_->history = best.history;
    if (!has_delay_) sent_step_ = merged_step_;  // The weights are still those that were to be sent.
    may_be_behind_ = !site_.roster().needs_all();
    if (is_first()) {
      upkeep_.emplace(site_);
      if (!is_resumed) take_from(weights.master(), joint_->outer().merged().span());
      for_each_tensor(joint_->best.span(), [&](Range flat, std::span<float> own) {
        std::copy_n(&best.weights[flat.first], flat.count, own.begin());
      });
      joint_->rehash();
      lacks_first_weights_ = joint_->round() == 0 && joint_->hash() != founder.second.text("weights_hash");
      if (joint_->round() == 0 && founder.first == site_.roster().own && !lacks_first_weights_)
        upkeep_->publish(*joint_);
    }
    lacks_first_weights_ = broadcast_value(team_, lacks_first_weights_);
    is_beginning_ = true;
  }

  bool is_due(Index step) const override {
    const Index next = joint_->round() + 1;
    return is_beginning_ ||
           (next <= joint_->last_round() &&
            step >= (is_pending() ? joint_->merged_step_of(next) : joint_->sent_step_of(next)));
  }

  void meet(const Weights& weights, SiteNews& news) override {
    const ProfileRegion region(kWaitForTeams);
    const Stopwatch waited;
    is_beginning_ = false;
    if (lacks_first_weights_) fetch_first_weights(weights, news);
    while (!news.interruption && !bad_updates) {
      if (may_be_behind_) catch_up(weights, news);
      if (news.interruption || bad_updates) break;
      if (is_pending() && !std::exchange(is_collecting_, true)) start_round(sent_.span());
      if (!is_due(news.step)) break;
      is_pending() ? merge(weights, news) : send(weights, news.step);
    }
    traffic.wait_seconds += waited.seconds();
  }

  std::optional<Index> last_step() const override { return joint_->last_step(); }

  void note_validation(double loss, Index rows) override {
    validation_ = {static_cast<double>(joint_->round()), loss * static_cast<double>(rows),
                   static_cast<double>(rows)};
  }

  void conclude(const Weights& weights, SiteNews& news) override {
    if (validates_) {
      start_round({});
      if (!wait_for_round(news)) return;
      take_round(weights, news, false);
    }
    // Nothing depends on the last snapshot and pruning, so the run is finished even if they are not.
    std::future<void> tidied =
        is_first() ? upkeep_->prune(joint_->rounds_between_snapshots()) : std::future<void>();
    site_.wait_for(team_, tidied, "the end", is_first() ? &upkeep_->retrier() : nullptr);
    has_concluded_ = 1;
  }

  bool has_concluded() const override { return has_concluded_ > 0; }

  void announce_divergence() override {
    std::future<void> task;
    if (is_first()) {
      const Index round = joint_->round() + (is_pending() ? 2 : 1);
      const std::string name = round > joint_->last_round() ? "losses" : Exchange::numbered("update", round);
      task = site_.submit([name](Collector& collector) {
        collector.publish(name, {{{"has_diverged", "true"}}});
      });
    }
    site_.wait_for(team_, task, "the end");
  }

  SiteRecord record() const override {
    const Roster& roster = site_.roster();
    SiteRecord record{roster.names[roster.own], joint_->round()};
    for (int site = 0; site < roster.size(); ++site)
      record.sites.push_back({roster.names[site], joint_->rounds_of(site)});
    return record;
  }

  void copy_merged_weights(Floats flat) override {
    for_each_tensor(joint_->outer().merged().span(), [&](Range range, std::span<float> merged) {
      copy_to_device(merged, flat.subspan(range));
    });
    broadcast(flat);
  }

  void drop_round() override {
    sent_step_ = merged_step_;
    std::ranges::copy(joint_->outer().merged().span(), sent_.data());
  }

  void add_to(State& state) override {
    const auto add = [&](const std::string& folder, const PinnedBuffer<float>& buffer, bool with_statistics) {
      for (const ParameterLayout::Entry& tensor : joint_->tensors()) {
        if (!with_statistics && tensor.range.first >= model_.layout().parameter_count()) break;
        state.tensors.push_back({folder + tensor.name, tensor.shape, State::Scope::shard,
                                 StateMemory(buffer).values.subspan(is_first() ? tensor.range : Range()), 0,
                                 Memory::host});
      }
    };
    add("sync/merged/", joint_->outer().merged(), true);
    if (has_delay_) add("sync/sent/", sent_, true);
    if (has_momentum_) add("sync/momentum_buffer/", joint_->outer().momentum(), false);
    if (has_residual_) add("sync/residual/", joint_->codec().residual(), false);
    std::ranges::copy(joint_->counters(), std::back_inserter(state.counters));
    state.counters.insert(state.counters.end(), {{"sync_sent_step", &sent_step_},
                                                 {"sync_merged_step", &merged_step_},
                                                 {"sync_has_concluded", &has_concluded_},
                                                 {"sync_validated_round", &validation_.round},
                                                 {"sync_validation_loss_sum", &validation_.loss_sum},
                                                 {"sync_validation_rows", &validation_.rows}});
  }

 private:
  /// What the first rank has found in a round.
  struct Verdict {
    bool has_moved, has_own_update, has_new_best;
  };
  struct Validation {
    double round = -1, loss_sum = 0, rows = 0;
  };

  bool is_first() const { return team_.rank() == 0; }
  bool is_pending() const { return sent_step_ > merged_step_; }

  /// visit(its range in the team's layout, its part of the buffer), unless the buffer is empty.
  void for_each_tensor(std::span<float> buffer,
                       const std::function<void(Range, std::span<float>)>& visit) const {
    for (std::size_t i = 0; i < joint_->tensors().size() && !buffer.empty(); ++i) {
      const Range packed = joint_->tensors()[i].range;
      visit(model_.layout().tensors()[i].range, buffer.subspan(packed.first, packed.count));
    }
  }

  void take_from(ConstFloats flat, std::span<float> buffer) const {
    for_each_tensor(buffer,
                    [&](Range range, std::span<float> own) { copy_to_host(flat.subspan(range), own); });
  }

  void broadcast(Floats flat) {
    transfers_.before_next_kernel(team_.start_broadcast(flat, 0));
    clamp_variances(model_, flat);
  }

  void send(const Weights& weights, Index step) {
    take_from(weights.master(), sent_.span());
    sent_step_ = static_cast<double>(step);
    traffic.bytes_sent += static_cast<double>(joint_->codec().bytes());
  }

  void collect(Topic topic) {
    collected_ = std::make_shared<Collected>();
    subject_ = topic.subject;
    task_ = site_.start_collecting(std::move(topic), collected_);
  }

  void start_round(std::span<const float> weights) {
    if (!is_first()) return;
    Topic topic = joint_->next_topic();
    topic.own = std::make_shared<Message>(joint_->update_of(weights));
    topic.own->set("rows", static_cast<double>(rows_));
    if (validation_.round == static_cast<double>(joint_->round())) {
      topic.own->set("validation_loss_sum", validation_.loss_sum);
      topic.own->set("validation_rows", validation_.rows);
    }
    collect(std::move(topic));
  }

  /// Returns whether the round can be taken.
  bool wait_for_round(SiteNews& news) {
    news.interruption = site_.wait_for(team_, task_, subject_);
    if (news.interruption) return false;
    const BadUpdates bad = is_first() ? collected_->bad.value_or(BadUpdates()) : BadUpdates();
    if (std::vector<int> senders = broadcast_value(team_, bad.teams); !senders.empty())
      bad_updates = {joint_->round() + 1, std::move(senders), broadcast_value(team_, bad.excess)};
    return !bad_updates;
  }

  void merge(const Weights& weights, SiteNews& news) {
    if (wait_for_round(news))
      may_be_behind_ = !take_round(weights, news, true).has_own_update && !site_.roster().needs_all();
  }

  void fetch_first_weights(const Weights& weights, SiteNews& news) {
    if (is_first()) {
      collected_ = std::make_shared<Collected>();
      subject_ = "the first round";
      task_ = site_.submit([joint = joint_, collected = collected_](Collector& collector) {
        collector.retrier().run([&] {
          return (collected->snapshot = joint->find_snapshot(collector.exchange(), 0)) ? ""
                                                                                       : "the first weights";
        });
      });
    }
    if (wait_for_round(news)) take_round(weights, news, false);
    lacks_first_weights_ = false;
  }

  /// Takes every round that has closed without this site. One that has its update is left to be trained
  /// again, which gives the bits of an unbroken run, unless the site has skipped steps already.
  void catch_up(const Weights& weights, SiteNews& news) {
    const Index step = news.step;
    for (may_be_behind_ = false; joint_->round() < joint_->last_round();) {
      if (is_first()) {
        Topic topic = joint_->next_topic();
        topic.only_if_closed = true;
        collect(std::move(topic));
      }
      if (!wait_for_round(news)) break;
      const bool trains_again =
          is_first() && news.step == step && collected_->messages.contains(site_.roster().own);
      if (broadcast_value(team_, trains_again) || !take_round(weights, news, false).has_moved) break;
    }
    if (news.step > step)
      Console(is_first())
          .info("Caught up with the other sites at round {}, step {}.", joint_->round(), news.step);
  }

  /// On the first rank. Only an update that this launch's `sent_` stands for is its own.
  Verdict judge_round(const Weights& weights, Index step, bool has_sent) {
    const Collected collected = std::move(*collected_);
    const Index round = joint_->round();
    if (collected.messages.empty() && !collected.snapshot) return {};
    const auto own = has_sent ? collected.messages.find(site_.roster().own) : collected.messages.end();
    const bool has_own = own != collected.messages.end(), is_last_validation = round == joint_->last_round();
    if (has_own) joint_->codec().keep_residual(sent_.data(), own->second.bytes());
    if (!has_own && !is_last_validation) std::ranges::fill(joint_->codec().residual().span(), 0);
    const bool is_best = joint_->take(collected);
    if (is_last_validation) return {.has_new_best = is_best};
    // With a delay, the team keeps what it has learnt since it sent its weights.
    const bool keeps_progress = has_own && static_cast<double>(step) > sent_step_;
    for_each_tensor(joint_->outer().merged().span(), [&](Range range, std::span<float> merged) {
      if (!keeps_progress) return copy_to_device(merged, weights.master().subspan(range));
      const float* before = sent_.data() + (merged.data() - joint_->outer().merged().data());
      update_on_host(weights.master().subspan(range), [&](std::span<float> values, Index first) {
        for (std::size_t i = 0; i < values.size(); ++i) values[i] += merged[first + i] - before[first + i];
      });
    });
    if (!collected.snapshot) upkeep_->after_round(*joint_, collected.messages, has_sent);
    return {true, has_own, is_best};
  }

  Verdict take_round(const Weights& weights, SiteNews& news, bool has_sent) {
    const Verdict verdict =
        broadcast_value(team_, is_first() ? judge_round(weights, news.step, has_sent) : Verdict());
    std::vector<double> counters;
    for (const State::Counter& counter : joint_->counters()) counters.push_back(*counter.value);
    team_.broadcast(counters, 0);
    for (std::size_t i = 0; const State::Counter& counter : joint_->counters())
      *counter.value = counters[i++];
    best_->history = joint_->history = broadcast_value(team_, joint_->history);
    if (verdict.has_new_best) {
      for_each_tensor(joint_->best.span(), [&](Range flat, std::span<float> best) {
        std::ranges::copy(best, &best_->weights[flat.first]);
      });
      team_.broadcast(best_->weights, 0);
      news.has_new_best = true;
    }
    if (!verdict.has_moved) return verdict;
    broadcast(weights.master());
    is_collecting_ = false;
    sent_step_ = merged_step_ = static_cast<double>(joint_->sent_step_of(joint_->round()));
    news.step = std::max(news.step, joint_->sent_step_of(joint_->round()));
    news.has_merged = true;
    news.needs_checkpoint =
        news.needs_checkpoint ||
        (joint_->round() > 0 && joint_->round() % joint_->rounds_between_snapshots() == 0);
    return verdict;
  }

  Site& site_;
  Group team_;
  StepTransfers& transfers_;
  const Model& model_;
  Index rows_;
  bool has_delay_, validates_;
  std::shared_ptr<JointModel> joint_;
  PinnedBuffer<float> sent_;  ///< The weights of the last update. Only on the first rank, as all that follow.
  bool has_momentum_, has_residual_;
  std::optional<BestOfSites> best_;
  std::optional<Upkeep> upkeep_;
  std::future<void> task_;
  std::shared_ptr<Collected> collected_;
  std::string subject_;

  bool is_beginning_ = false, is_collecting_ = false, may_be_behind_ = false, lacks_first_weights_ = false;
  /// The steps done when the weights were last sent, and when those of the last merge were.
  double sent_step_ = 0, merged_step_ = 0, has_concluded_ = 0;
  Validation validation_;
};

}  // namespace

std::unique_ptr<SiteRounds> make_merging_site(const SiteSetup& setup) {
  return std::make_unique<MergingSite>(setup);
}

}  // namespace codistill
