#include "codistill/sites/collector.hpp"

#include <cmath>

#include "codistill/core/console.hpp"
#include "codistill/core/text.hpp"
#include "codistill/sites/presence.hpp"
#include "codistill/teams/outer_optimizer.hpp"

namespace codistill {

/// What is known of one topic, from attempt to attempt.
class Collector::Attempts {
 public:
  Attempts(Collector& collector, const Topic& topic)
      : collector_(collector),
        exchange_(*collector.exchange_),
        roster_(collector.roster_),
        topic_(topic),
        sites_(roster_.size()) {}

  /// Returns what it is still waiting for.
  std::string attempt() {
    // In a folder that has vanished, every other site would only seem to be late.
    exchange_.require_anchor();
    if (!roster_.needs_all() && !record_) read_record();
    if (topic_.only_if_closed && !roster_.needs_all() && !record_) return "";
    if (topic_.own && !record_ && !sites_[roster_.own].message) publish();
    fetch_all();
    if (!roster_.needs_all() && !record_ && propose()) fetch_all();
    std::vector<std::string> missing;
    for (int site = 0; site < roster_.size(); ++site) {
      if (!is_wanted(site) || sites_[site].message) continue;
      const std::string& fault = sites_[site].fault;
      missing.push_back(roster_.names[site] + (fault.empty() ? "" : " (whose file " + fault + ")"));
    }
    if (result.bad || (missing.empty() && (roster_.needs_all() || record_))) return close();
    if (topic_.find_snapshot && may_be_pruned() && (result.snapshot = topic_.find_snapshot(exchange_)))
      return "";
    if (topic_.only_if_closed && roster_.needs_all()) return "";
    return missing.empty() ? "the record, which is damaged" : format_list(missing, 20);
  }

  Collected result;

 private:
  struct Site {
    std::optional<Message> message;
    double squared_norm = 0;
    std::string fault;
    std::optional<Error> refusal;
    double next_fetch = 0;
  };

  const std::string& own_name() const { return roster_.names[roster_.own]; }
  std::string listed_checksum(int site) const { return record_->text("site/" + roster_.names[site]); }
  bool is_wanted(int site) const { return !record_ || !listed_checksum(site).empty(); }

  /// A site that has published a later round has published this one.
  bool has_published() const {
    const auto later = collector_.published_.lower_bound(topic_.name);
    const std::string kind = topic_.name.substr(0, topic_.name.find('-'));
    return later != collector_.published_.end() && later->starts_with(kind);
  }

  bool corrects_outline() const {
    const std::optional<Message>& earlier = collector_.earlier_outline_;
    return topic_.name == Exchange::kOutline && earlier && !sites_[roster_.own].message &&
           (earlier->payload != topic_.own->payload ||
            earlier->text("options") != topic_.own->text("options"));
  }

  /// Where all sites correct their options, one has to be the first. It waits for those whose jobs have
  /// ended.
  bool may_be_corrected(int site, const Message& outline) const {
    if (topic_.name != Exchange::kOutline || !collector_.earlier_outline_ || record_ || site == roster_.own)
      return false;
    const std::string& name = roster_.names[site];
    const Message status = exchange_.read(name, Exchange::kStatus).message.value_or(Message());
    const bool is_current = status.text("state") == "running" &&
                            status.text("outline") == hash_text(outline.payload + outline.text("options"));
    return !is_current && std::ranges::count(exchange_.names(name), "model") == 0;
  }

  bool may_be_pruned() {
    constexpr double kSecondsBetweenSearches = 3;
    const bool lacks_own = roster_.own < 0 || (!sites_[roster_.own].message && is_wanted(roster_.own));
    if ((!record_ && !lacks_own && since_start_.seconds() < kSecondsBetweenSearches) ||
        since_start_.seconds() < next_search_)
      return false;
    next_search_ = 2 * since_start_.seconds() + kSecondsBetweenSearches;
    return true;
  }

  void read_record() {
    Exchange::Arrival found = exchange_.read(Exchange::kRecords, topic_.name);
    if (found.is_foreign)
      throw bad_input("the record of {} in {} {}.", topic_.subject, exchange_.url(), found.fault);
    if (!(record_ = std::move(found.message))) return;
    Index listed = 0;
    for (int site = 0; site < roster_.size(); ++site) {
      listed += is_wanted(site) ? 1 : 0;
      if (sites_[site].message && sites_[site].message->text("checksum") != listed_checksum(site))
        sites_[site] = {};
    }
    if (listed < roster_.min_sites)
      throw bad_input("the record of {} in {} lists too few sites.", topic_.subject, exchange_.url());
  }

  void publish() {
    if (has_published()) {
      fetch(roster_.own);
      // Only a damaged file is written again. Sites that have read the original then notice a difference.
      if (sites_[roster_.own].fault.empty() || sites_[roster_.own].refusal) return;
    }
    for (int site = 0; topic_.precedes_training && site < roster_.size(); ++site) {
      if (site != roster_.own) fetch(site);
    }
    // What the site had made of other options or data must not be taken for the new.
    for (const char* name : {"inputs", "statistics", "moments"}) {
      if (corrects_outline()) exchange_.remove(own_name(), name);
    }
    exchange_.write(own_name(), topic_.name, *topic_.own);
    take(roster_.own, std::move(*topic_.own));
  }

  void fetch_all() {
    for (int site = 0; site < roster_.size(); ++site) {
      if (is_wanted(site)) fetch(site);
    }
  }

  void fetch(int site) {
    Site& known = sites_[site];
    if (known.refusal && record_) throw Error(*known.refusal);
    if (known.message || known.refusal || since_start_.seconds() < known.next_fetch) return;
    const Stopwatch fetching;
    Exchange::Arrival found = exchange_.read(roster_.names[site], topic_.name, topic_.most_bytes);
    if (found.message && record_ && found.message->text("checksum") != listed_checksum(site))
      found = {.fault = "is not the one that the record lists"};
    if (found.message) return take(site, std::move(*found.message));
    if (found.is_foreign)
      return refuse(site, bad_input("the file of site {} for {} {}.", roster_.names[site], topic_.subject,
                                    found.fault));
    known.fault = found.fault;
    // A large file that stays damaged must not keep the link busy.
    if (!found.fault.empty()) known.next_fetch = since_start_.seconds() + 10 * fetching.seconds();
  }

  void take(int site, Message message) {
    try {
      sites_[site] = {.squared_norm = topic_.check(site, message)};
      sites_[site].message = std::move(message);
    } catch (const Error& error) {
      if (error.code() != ExitCode::bad_input) throw;
      if (!may_be_corrected(site, message)) return refuse(site, error);
      const std::string_view difference = error.what();
      sites_[site].fault = fmt::format("is of an earlier launch, in which it differed: {}",
                                       difference.substr(0, difference.find(". ")));
    }
  }

  void refuse(int site, const Error& error) {
    if (roster_.needs_all() || topic_.precedes_training || record_ || site == roster_.own) throw Error(error);
    Console(true).warn("{} It is not merged.", error.what());
    sites_[site] = {.fault = "cannot be used", .refusal = error};
  }

  std::optional<BadUpdates> find_bad() const {
    std::vector<int> senders;
    std::vector<double> norms;
    for (int site = 0; site < roster_.size(); ++site) {
      if (!sites_[site].message || !is_wanted(site)) continue;
      senders.push_back(site);
      // Which are too large was for the record's proposer to say.
      norms.push_back(record_ ? sites_[site].squared_norm * 0 : sites_[site].squared_norm);
    }
    std::optional<BadUpdates> bad = find_bad_updates(norms, 0);
    for (int& sender : bad ? std::span(bad->teams) : std::span<int>()) sender = senders[sender];
    return bad;
  }

  /// Whether it has not missed a record, or has shown itself since.
  bool is_expected(int site) const {
    const auto absent = collector_.absent_.find(site);
    if (absent == collector_.absent_.end()) return true;
    const std::string sign = Presence::sign_of_life(exchange_, roster_.names[site]);
    if (sign.empty() || sign == absent->second) return false;
    collector_.absent_.erase(absent);
    return true;
  }

  /// Returns whether there is a record now.
  bool propose() {
    const std::optional<BadUpdates> bad = find_bad();
    Message record;
    Index good = 0, sent = 0;
    for (int site = 0; site < roster_.size(); ++site) {
      const Site& known = sites_[site];
      const bool is_good = known.message && !(bad && std::ranges::count(bad->teams, site) > 0);
      good += is_good ? 1 : 0;
      sent += known.message || known.refusal ? 1 : 0;
      if (is_good) record.facts["site/" + roster_.names[site]] = known.message->text("checksum");
      if (!is_good && (known.message || known.refusal || !known.fault.empty()))
        record.facts["left_out/" + roster_.names[site]] = !known.message ? known.fault
                                                          : std::isfinite(known.squared_norm)
                                                              ? "is far larger than the others"
                                                              : "is not finite";
    }
    if (good < roster_.min_sites) {
      if (sent == roster_.size()) result.bad = bad;
      for (const Site& known : sites_) {
        if (sent == roster_.size() && !bad && known.refusal) throw Error(*known.refusal);
      }
      return false;
    }
    for (int site = 0; site < roster_.size() && since_start_.seconds() < roster_.timeout; ++site) {
      if (!sites_[site].message && !sites_[site].refusal && is_expected(site)) return false;
    }
    exchange_.create(Exchange::kRecords, topic_.name, record);
    read_record();
    return record_.has_value();
  }

  void note_absences() {
    for (int site = 0; record_ && roster_.own >= 0 && site < roster_.size(); ++site) {
      const std::string& name = roster_.names[site];
      const std::string fault = record_->text("left_out/" + name);
      if (is_wanted(site)) {
        collector_.absent_.erase(site);
      } else if (site != roster_.own && !collector_.absent_.contains(site)) {
        const std::string sign = Presence::sign_of_life(exchange_, name);
        collector_.absent_[site] = sign;
      }
      if (!fault.empty())
        Console(true).warn("site {} is left out of {}: its file {}.", name, topic_.subject,
                           fault.substr(0, 80));
    }
  }

  std::string close() {
    note_absences();
    if (!result.bad) result.bad = find_bad();
    for (int site = 0; site < roster_.size() && !result.bad; ++site) {
      if (is_wanted(site)) result.messages[site] = std::move(*sites_[site].message);
    }
    return "";
  }

  Collector& collector_;
  const Exchange& exchange_;
  const Roster& roster_;
  const Topic& topic_;
  std::vector<Site> sites_;
  std::optional<Message> record_;
  Stopwatch since_start_;
  double next_search_ = 0;
};

void Collector::recall() {
  const std::vector<std::string> names = exchange_->names(roster_.names[roster_.own]);
  published_ = {names.begin(), names.end()};
  // Until a site has agreed to the model, it may correct its data and its options. Otherwise it writes the
  // same bytes again, which a record may list by now.
  if (published_.contains("model")) return;
  earlier_outline_ =
      exchange_->read(roster_.names[roster_.own], Exchange::kOutline, Exchange::kMostHeaderBytes).message;
  for (const char* name : {Exchange::kOutline, "inputs", "statistics", "moments"}) published_.erase(name);
}

void Collector::publish(const std::string& name, Message message) {
  const std::string& site = roster_.names[roster_.own];
  retrier_.run([&] {
    if (std::ranges::count(exchange_->names(site), name) == 0) exchange_->write(site, name, message);
    return "";
  });
}

Collected Collector::collect(const Topic& topic) {
  Attempts attempts(*this, topic);
  retrier_.run([&] { return attempts.attempt(); });
  return std::move(attempts.result);
}

}  // namespace codistill
