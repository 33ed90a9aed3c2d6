#include "codistill/sites/site.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/records/site_record.hpp"

namespace codistill {
namespace {

/// Before anything is written, so that a job in the wrong place or with the wrong key harms nobody.
void inspect(const Exchange& exchange, const Roster& roster, bool is_resumed) {
  std::vector<std::string> strangers;
  bool has_run = false;
  for (const std::string& site : exchange.sites()) {
    if (std::ranges::count(roster.names, site) == 0) {
      strangers.push_back(site);
      continue;
    }
    const Exchange::Arrival outline = exchange.read(site, Exchange::kOutline, Exchange::kMostHeaderBytes);
    if (outline.is_foreign) {
      throw bad_input(
          "what site {} has written to {} {}. Give all sites the same key, or choose another --exchange.",
          site, exchange.url(), outline.fault);
    }
    has_run = has_run || outline.message || !outline.fault.empty();
  }
  if (!has_run && !strangers.empty())
    throw bad_input("{} holds another run, with the sites {}. Choose another --exchange.", exchange.url(),
                    format_list(strangers));
  if (!has_run && is_resumed) {
    throw bad_input(
        "{} holds no run, but --out has a checkpoint. Give the exchange that it was trained with; or choose "
        "another --out, with --init-from to start from its weights.",
        exchange.url());
  }
}

/// Some stores take the condition, and ignore it.
void require_atomic_creation(const Exchange& exchange, const std::string& site) {
  const std::string name = "launch-probe-" + unique_token();
  bool is_atomic = false;
  try {
    exchange.create(site, name, {});
    is_atomic = !exchange.create(site, name, {});
  } catch (const RefusedRequest&) {
    Message plain;
    exchange.write(site, name, plain);  // If this fails too, the cause is another.
  }
  exchange.remove(site, name);
  if (is_atomic) return;
  throw bad_input(
      "{} cannot create a file only if it is absent, which --min-sites needs. Use another store, or require "
      "every site.",
      exchange.url());
}

}  // namespace

Site::Site(const Group& world, const TrainOptions& options, const Interruptions& interruptions,
           bool is_resumed)
    : out_(options.out),
      site_(options.site),
      roster_{options.site_names(), options.site_number(),
              options.min_sites.value_or(options.all_team_count()), options.site_timeout},
      interruptions_(interruptions) {
  std::future<void> joined;
  on_first_rank(world, [&] {
    const auto exchange = std::make_shared<Exchange>(options.exchange, options.exchange_key);
    for_presence_ = exchange->another();
    collector_ = std::make_shared<Collector>(exchange, roster_);
    presence_ = std::make_shared<Presence>(site_, roster_.timeout);
    transfers_.emplace();
    joined = submit([presence = presence_, site = site_, is_resumed](Collector& collector) {
      collector.retrier().run([&] {
        try {
          inspect(collector.exchange(), collector.roster(), is_resumed);
          collector.exchange().make_folder(site);
          if (!collector.roster().needs_all()) require_atomic_creation(collector.exchange(), site);
          collector.recall();
          presence->claim(collector.exchange());
        } catch (const RefusedRequest& error) {
          throw LastingFailure(error);  // Wrong credentials, say. Later in a run, they may be renewed.
        }
        return "";
      });
    });
  });
  require(world, joined, kTheStart);
  if (transfers_)
    heartbeats_.emplace().submit(
        [presence = presence_, exchange = for_presence_] { presence->keep_alive(*exchange); });
}

Site::~Site() {
  if (!heartbeats_) return;
  transfers_.reset();
  heartbeats_->cancel();
  heartbeats_->submit([presence = presence_, exchange = for_presence_] { presence->say_goodbye(*exchange); })
      .wait_for(Seconds(3));
}

std::future<void> Site::submit(const std::function<void(Collector&)>& task) {
  return transfers_->submit([collector = collector_, task] { task(*collector); });
}

std::future<void> Site::start_collecting(Topic topic, const std::shared_ptr<Collected>& result) {
  return submit(
      [topic = std::move(topic), result](Collector& collector) { *result = collector.collect(topic); });
}

void Site::announce_wait(const std::string& subject, const std::string& obstacle) {
  constexpr double kSecondsBetweenRepeats = 60;
  presence_->set("waits_for", obstacle);
  if (obstacle.empty() || (obstacle == announced_ && since_announcement_.seconds() < kSecondsBetweenRepeats))
    return;
  Console(true).info("Waiting for {} at {}.", obstacle, subject);
  announced_ = obstacle;
  since_announcement_.lap();
}

// Exit code 75 makes a batch script requeue the job, which must end if the others never come.
Site::Interruption Site::count_vain_wait(const std::string& subject, const std::string& cause,
                                         const std::string& obstacle) const {
  constexpr Index kMostVainWaits = 5;
  SiteRecord record = SiteRecord::read(out_).value_or(SiteRecord{site_});
  const Index waits = (record.waited_for == subject ? record.vain_waits : 0) + 1;
  record.waited_for = subject;
  record.vain_waits = waits % kMostVainWaits;
  record.write(out_);
  if (waits < kMostVainWaits)
    return {.stopped_by = fmt::format("{}, after waiting for {} at {},", cause, obstacle, subject)};
  return {.failure = Error(ExitCode::peer,
                           "{} launches in a row have waited in vain for {} at {}. Nothing is lost: once "
                           "that is mended, run the same command. A longer --site-timeout waits longer.",
                           waits, obstacle, subject)};
}

Site::Interruption Site::wait_for(const Group& group, std::future<void>& task, const std::string& subject,
                                  Retrier* retrier) {
  const bool is_first = group.rank() == 0;
  if (is_first && retrier == nullptr) retrier = &collector_->retrier();
  std::array<int, 2> state{};  // Whether the task has ended, and the reasons to stop.
  for (const Stopwatch waited; state[0] == 0 && !cause_to_stop(state[1]); heartbeat()) {
    const Seconds pause(std::min(waited.seconds() / 10 + 1e-4, 0.1));
    if (is_first) {
      retrier->set_overdue(waited.seconds() >= roster_.timeout);
      if (waited.seconds() > std::min(2.0, roster_.timeout / 2)) announce_wait(subject, retrier->obstacle());
      state[0] = task.wait_for(pause) == std::future_status::ready || presence_->failure() ? 1 : 0;
    } else {
      std::this_thread::sleep_for(pause);
    }
    state[1] = static_cast<int>(interruptions_.pending());
    group.all_reduce(state, Reduction::max);
  }
  const auto outcome = [&]() -> std::string {
    Interruption found;
    presence_->set("waits_for", "");
    retrier->set_overdue(false);
    if (const auto failure = presence_->failure()) throw Error(*failure);
    try {
      if (state[0] != 0) task.get();
      if (state[0] == 0) found.stopped_by = cause_to_stop(state[1]);
      if (state[0] == 0 && (state[1] & time_limit_near) != 0 && !retrier->obstacle().empty())
        found = count_vain_wait(subject, *found.stopped_by, retrier->obstacle());
    } catch (const GaveUp& gave_up) {
      found = count_vain_wait(subject, "--site-timeout", gave_up.what());
    }
    if (found.failure) throw Error(*found.failure);
    return found.stopped_by.value_or("");
  };
  try {
    std::string cause = broadcast_result(group, outcome);
    return {.stopped_by = cause.empty() ? std::nullopt : std::optional(cause)};
  } catch (const SharedError& error) {
    return {.failure = error};
  }
}

void Site::require(const Group& group, std::future<void>& task, const std::string& subject) {
  const Interruption interruption = wait_for(group, task, subject);
  if (interruption.failure) throw SharedError(*interruption.failure);
  if (interruption.stopped_by)
    throw SharedError(Error(ExitCode::stopped,
                            "stopped by {} before training. Run the same command to continue.",
                            *interruption.stopped_by));
}

}  // namespace codistill
