#pragma once

#include <set>

#include "codistill/sites/exchange.hpp"
#include "codistill/sites/transfers.hpp"
#include "codistill/teams/peers.hpp"

namespace codistill {

struct Roster {
  std::vector<std::string> names;
  int own = -1;  ///< None for one who only reads.
  Index min_sites = 0;
  double timeout = 0;

  int size() const { return static_cast<int>(names.size()); }
  bool needs_all() const { return min_sites >= size(); }
};

/// A file that each site publishes once, under the same name: a part of the data summary, or a round's
/// update.
struct Topic {
  std::string name;
  std::string subject;  ///< For messages, as in "round 3".
  Index most_bytes = 0;
  /// Returns an update's squared norm. It throws bad input for a message that cannot be used.
  std::function<double(int site, const Message&)> check;
  std::shared_ptr<Message> own = {};
  /// Before training, any message that fails its check ends the job, and this site's own is published only if
  /// those that are there already pass.
  bool precedes_training = false;
  bool only_if_closed = false;  ///< Otherwise it is waited for.
  /// Looks for a snapshot that makes up for files that have been pruned.
  std::function<std::optional<Message>(const Exchange&)> find_snapshot = {};
};

/// At most one of these is set.
struct Collected {
  std::map<int, Message> messages;  ///< By site.
  std::optional<BadUpdates> bad = {};
  std::optional<Message> snapshot = {};
};

/// Finds the messages of a topic that all sites will use.
///
/// Where every site is required, nothing is contested, so files only have to arrive in the end. Otherwise,
/// whoever first has enough of them creates the topic's record, if it is absent. Everyone reads that back,
/// and uses what it lists. Time decides only when to propose.
class Collector {
 public:
  Collector(std::shared_ptr<Exchange> exchange, Roster roster)
      : exchange_(std::move(exchange)), roster_(std::move(roster)), retrier_(roster_.timeout) {}

  const Exchange& exchange() const { return *exchange_; }
  const Roster& roster() const { return roster_; }
  Retrier& retrier() { return retrier_; }

  /// Notes what this site's earlier launches have published, which stands.
  void recall();
  Collected collect(const Topic& topic);
  /// Without waiting for the others, and unless the site has published that already.
  void publish(const std::string& name, Message message);

 private:
  class Attempts;

  std::shared_ptr<Exchange> exchange_;
  Roster roster_;
  Retrier retrier_;
  std::set<std::string> published_;
  std::optional<Message> earlier_outline_;  ///< Of a launch that did not get as far as the model.
  /// The sites that have missed a record, each with its last sign of life.
  std::map<int, std::string> absent_;
};

}  // namespace codistill
