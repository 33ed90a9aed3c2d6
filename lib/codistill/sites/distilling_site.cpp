#include <utility>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/sites/rounds.hpp"
#include "codistill/sites/sent_weights.hpp"
#include "codistill/teams/peer_models.hpp"

namespace codistill {
namespace {

/// The background's side: it publishes one site's weights, and fetches the newest of the others.
struct Courier {
  void publish(const Exchange& exchange, Index step, Message& weights) {
    const std::string& site = roster.names[roster.own];
    if (frozen && std::ranges::count(exchange.names(site), "frozen") == 0)
      exchange.write(site, "frozen", *frozen);
    frozen.reset();
    std::vector<Index> steps = exchange.numbers(site, "weights");
    if (!steps.empty() && steps.back() >= step) return;  // An earlier launch came further.
    exchange.write(site, Exchange::numbered("weights", step), weights);
    // The one before stays for those who are reading it.
    if (!steps.empty()) steps.pop_back();
    for (const Index old : steps) exchange.remove(site, Exchange::numbered("weights", old));
  }

  void fetch(const Exchange& exchange, int site) {
    try {
      if (auto found =
              formats[site].fetch(exchange, roster.names[site], newest[site], !has_frozen.contains(site))) {
        if (!found->is_withdrawn) has_frozen.insert(site);
        newest[site] = found->step;
        arrived[site] = std::move(*found);
      }
    } catch (const Error& error) {
      if (error.code() != ExitCode::bad_input) throw;
      if (refused.insert(site).second)
        Console(true).warn("{} Nothing is learnt from such weights.", error.what());
    }
  }

  void look_at(const Exchange& exchange, int site) {
    const std::vector<Index> steps = exchange.numbers(roster.names[site], "weights");
    if (!steps.empty()) newest[site] = steps.back();
  }

  Roster roster;
  std::vector<SentWeights> formats;  ///< By site.
  std::vector<Index> newest;         ///< By site: the step of its weights here, or -1.
  std::optional<Message> frozen = {};
  std::map<int, SentWeights::Arrived> arrived = {};
  std::set<int> has_frozen = {}, refused = {};
};

/// As among teams, a distill-weight of 0 only teaches, unless all have it.
bool is_student(const SiteSetup& setup) {
  return setup.options().distill_weight > 0 ||
         std::ranges::count(setup.teams, 0.0, &TrainOptions::distill_weight) == std::ssize(setup.teams);
}

/// --distill weights among sites. In each round, a site takes what has arrived since the last, and starts the
/// next transfer. It never waits: while a transfer is still under way, it lets the round pass. So which
/// weights it learns from depends on timing, and no checkpoint holds them.
class DistillingSite final : public SiteRounds, public PeerModels {
 public:
  explicit DistillingSite(const SiteSetup& setup)
      : PeerModels(setup.models, setup.site.roster().own, is_student(setup), setup.limit),
        site_(setup.site),
        team_(setup.team.during("exchange weights with other sites")),
        transfers_(setup.transfers),
        options_(setup.options()),
        rounds_of_sites_(site_.roster().size()),
        courier_(std::make_shared<Courier>(
            Courier{site_.roster(), {}, std::vector<Index>(site_.roster().size(), -1)})) {
    for (const Model& model : setup.models) courier_->formats.emplace_back(model, options_.wire_dtype());
  }

  Peers& peers() override { return *this; }

  void begin(const Weights& weights, bool /*is_resumed*/, BestOfSites /*best*/,
             const std::pair<int, Message>& /*founder*/) override {
    has_concluded_ = 0;
    if (team_.rank() == 0 && own_format().has_frozen())
      courier_->frozen = own_format().message_of(weights, true);
  }

  bool is_due(Index step) const override {
    return step >= options_.distill_burn_in &&
           (step - options_.distill_burn_in) % options_.distill_every == 0;
  }

  void meet(const Weights& weights, SiteNews& news) override {
    const ProfileRegion region(kWaitForTeams);
    const Stopwatch waited;
    rounds_ = static_cast<double>(rounds_until(news.step));
    if (broadcast_value(team_, task_.valid() && !is_ready(task_))) return;
    if (broadcast_value(team_, task_.valid())) news.interruption = site_.wait_for(team_, task_, "a round");
    if (news.interruption) return;
    take_arrived();
    start_transfer(weights, news.step, true);
    traffic.wait_seconds += waited.seconds();
  }

  void conclude(const Weights& weights, SiteNews& news) override {
    if (broadcast_value(team_, task_.valid())) news.interruption = site_.wait_for(team_, task_, "the end");
    if (news.interruption) return;
    courier_->arrived.clear();
    start_transfer(weights, news.step, false);
    news.interruption = site_.wait_for(team_, task_, "the end");
    if (news.interruption) return;
    count_rounds();
    has_concluded_ = 1;
  }

  void announce_divergence() override {
    if (team_.rank() == 0) {
      task_ = site_.submit([](Collector& collector) {
        const Roster& roster = collector.roster();
        std::vector<Index> steps;
        collector.retrier().run([&] {
          steps = collector.exchange().numbers(roster.names[roster.own], "weights");
          return "";
        });
        if (!steps.empty())
          collector.publish(Exchange::numbered("weights", steps.back() + 1), {{{"has_diverged", "true"}}});
      });
    }
    site_.wait_for(team_, task_, "the end");
  }

  bool has_concluded() const override { return has_concluded_ > 0; }

  SiteRecord record() const override {
    const Roster& roster = site_.roster();
    SiteRecord record{roster.names[roster.own], static_cast<Index>(rounds_)};
    for (int site = 0; site < roster.size(); ++site) {
      record.sites.push_back(
          {roster.names[site],
           static_cast<Index>(site == roster.own ? rounds_ : std::min(rounds_, rounds_of_sites_[site]))});
    }
    return record;
  }

  void add_to(State& state) override {
    state.counters.insert(state.counters.end(),
                          {{"shared_rounds", &rounds_}, {"shared_has_concluded", &has_concluded_}});
    for (std::size_t site = 0; site < rounds_of_sites_.size(); ++site)
      state.counters.push_back({fmt::format("shared_rounds_of_site_{}", site), &rounds_of_sites_[site]});
  }

 private:
  const SentWeights& own_format() const { return courier_->formats[site_.roster().own]; }

  Index rounds_until(Index step) const {
    return step < options_.distill_burn_in ? 0
                                           : 1 + (step - options_.distill_burn_in) / options_.distill_every;
  }

  void count_rounds() {
    for (std::size_t site = 0; const Index step : broadcast_value(team_, courier_->newest)) {
      double& rounds = rounds_of_sites_[site++];
      rounds = std::max(rounds, static_cast<double>(rounds_until(step)));
    }
  }

  void take_arrived() {
    enum News : char { none, weights, withdrawal };
    std::vector<News> news(site_.roster().size());
    for (const auto& [site, arrived] : courier_->arrived)
      news[site] = arrived.is_withdrawn ? withdrawal : weights;
    news = broadcast_value(team_, news);
    for (Peer& peer : peers_) {
      if (news[peer.team] == withdrawal) {
        Console(team_.rank() == 0)
            .warn("site {} has diverged, so this one no longer learns from it.",
                  site_.roster().names[peer.team]);
        peer.has_arrived = false;
      }
      if (news[peer.team] != weights) continue;
      if (team_.rank() == 0) {
        courier_->formats[peer.team].for_each(
            courier_->arrived.at(peer.team),
            [&](int number, const TensorSpec&, std::span<const float> values) {
              write_from_host(values, peer.weights.stored(number));
            });
      }
      spread(peer, team_, transfers_);
    }
    transfers_.before_next_kernel();
    courier_->arrived.clear();
    count_rounds();
  }

  void start_transfer(const Weights& weights, Index step, bool fetches) {
    if (team_.rank() != 0) return;
    const auto own = std::make_shared<Message>(own_format().message_of(weights, false));
    traffic.bytes_sent += static_cast<double>(own->payload.size());
    task_ = site_.submit([courier = courier_, own, step,
                          fetches = fetches && !peers_.empty()](Collector& collector) {
      collector.retrier().run([&] {
        courier->publish(collector.exchange(), step, *own);
        for (int site = 0; site < courier->roster.size(); ++site) {
          if (site == courier->roster.own || courier->arrived.contains(site)) continue;
          fetches ? courier->fetch(collector.exchange(), site) : courier->look_at(collector.exchange(), site);
        }
        return "";
      });
    });
    site_.presence().set_progress(step, static_cast<Index>(rounds_), static_cast<Index>(rounds_));
  }

  Site& site_;
  Group team_;
  StepTransfers& transfers_;
  ExchangeOptions options_;
  double rounds_ = 0, has_concluded_ = 0;
  std::vector<double> rounds_of_sites_;  ///< That each is known to have published.
  std::shared_ptr<Courier> courier_;
  std::future<void> task_;
};

}  // namespace

std::unique_ptr<SiteRounds> make_distilling_site(const SiteSetup& setup) {
  return std::make_unique<DistillingSite>(setup);
}

}  // namespace codistill
