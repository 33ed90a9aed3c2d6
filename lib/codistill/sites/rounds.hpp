#pragma once

#include "codistill/run/records/site_record.hpp"
#include "codistill/run/validation_history.hpp"
#include "codistill/sites/site.hpp"
#include "codistill/teams/peers.hpp"

namespace codistill {

/// What came of meeting the other sites. It is the same on all ranks.
struct SiteNews {
  Index step;  ///< The steps done, which are more than before if the site has caught up.
  bool has_merged = false;
  bool has_new_best = false;
  bool needs_checkpoint = false;  ///< Older updates will be pruned.
  Site::Interruption interruption = {};
};

/// The weights that validation has found best, in the team's layout on each rank's host.
struct BestOfSites {
  std::span<float> weights;
  ValidationHistory& history;
};

/// A site's dealings with the others. They take place between two steps, where a wait can end in a
/// checkpoint, and where a site can skip the steps that it has missed. All of it is collective over the team.
class SiteRounds {
 public:
  virtual ~SiteRounds() = default;

  /// The part that a training step uses.
  virtual Peers& peers() = 0;
  /// After the state is restored, or else the first weights are read. `founder` is from Founding::agree_on().
  virtual void begin(const Weights& weights, bool is_resumed, BestOfSites best,
                     const std::pair<int, Message>& founder) = 0;

  virtual bool is_due(Index step) const = 0;
  /// It may change the master weights.
  virtual void meet(const Weights& weights, SiteNews& news) = 0;

  /// Where the sites decide the length together.
  virtual std::optional<Index> last_step() const { return std::nullopt; }
  /// Of the last merge's weights.
  virtual void note_validation(double /*loss*/, Index /*rows*/) {}
  /// After the last step and its validation.
  virtual void conclude(const Weights& weights, SiteNews& news) = 0;
  virtual bool has_concluded() const = 0;
  /// Tells the others that this site has nothing usable.
  virtual void announce_divergence() = 0;

  virtual SiteRecord record() const = 0;
};

struct SiteSetup {
  const TrainOptions& options() const { return teams[site.roster().own]; }

  Site& site;
  std::span<const TrainOptions> teams;  ///< Each site's options.
  const Group& team;
  StepTransfers& transfers;
  std::span<const Model> models;  ///< The joint one, or each site's.
  BatchLimit limit;               ///< Of a micro-batch.
  Index rows;                     ///< That this site trains on.
  Index steps_per_epoch, total_steps;
  bool validates;
};

std::unique_ptr<SiteRounds> make_merging_site(const SiteSetup& setup);
std::unique_ptr<SiteRounds> make_distilling_site(const SiteSetup& setup);

}  // namespace codistill
