#include "codistill/sites/presence.hpp"

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"

namespace codistill {
namespace {

constexpr double kLongestPeriod = 5;

std::pair<Index, Index> age_of(const Message& status) {
  return {status.count("launch"), status.count("beat")};
}

/// Whether this call has made the file. A store that cannot tell lets everyone pass.
bool take(const Exchange& exchange, const std::string& site, const std::string& name) {
  Message own{{{"token", unique_token()}}};
  try {
    if (exchange.create(site, name, own)) return true;
  } catch (const RefusedRequest&) {
    exchange.write(site, name, own);
    return true;
  }
  return exchange.read(site, name).message.value_or(Message()).text("token") == own.text("token");
}

}  // namespace

std::string Presence::sign_of_life(const Exchange& exchange, const std::string& site) {
  const Message status = exchange.read(site, Exchange::kStatus).message.value_or(Message());
  return status.text("state") == "running" ? status.text("checksum") : "";
}

Presence::Presence(std::string site, double site_timeout)
    : site_(std::move(site)), period_(std::clamp(site_timeout / 20, 0.1, kLongestPeriod)) {}

Error Presence::second_job() const {
  return bad_input("another job is running as site {}. Give each job its own --site, or end that one.",
                   site_);
}

// One change could be an old copy that something has brought back.
void Presence::require_silence(const Exchange& exchange, const Message& earlier) const {
  const double stated = earlier.number("period"),
               period = stated > 0 ? std::min(stated, kLongestPeriod) : period_;
  auto newest = age_of(earlier);
  int changes = 0;
  for (Stopwatch silent; silent.seconds() < 2 * period + 0.3; pause_for(period / 4)) {
    const Message now = exchange.read(site_, Exchange::kStatus).message.value_or(Message());
    if (age_of(now) <= newest) continue;
    if (now.text("state") != "running") return;
    if (++changes == 2) throw second_job();
    newest = age_of(now);
    silent.lap();
  }
}

void Presence::claim(const Exchange& exchange) {
  const auto read = [&] { return exchange.read(site_, Exchange::kStatus).message.value_or(Message()); };
  Message earlier = read();
  if (earlier.text("state") == "running") require_silence(exchange, earlier);
  const std::vector<Index> launches = exchange.numbers(site_, "launch");
  launch_ = std::max({age_of(earlier).first, launches.empty() ? 0 : launches.back(), Index{0}}) + 1;
  // A launch that has no status yet may have begun only just now.
  if (launch_ > std::max<Index>(age_of(earlier).first, 0) + 1) require_silence(exchange, earlier);
  if (!take(exchange, site_, Exchange::numbered("launch", launch_))) throw second_job();
  for (const Index launch : launches) exchange.remove(site_, Exchange::numbered("launch", launch));
  failure_of([&] { exchange.remove_leftovers(site_); });  // That may take more rights than all else.
  earlier = read();
  exchange.shared().bytes_sent = std::max<Index>(earlier.count("bytes_sent"), 0);
  exchange.shared().bytes_received = std::max<Index>(earlier.count("bytes_received"), 0);
  const std::string token = earlier.text("token").empty() ? unique_token() : earlier.text("token");
  for (const char* kept : {"step", "total_steps", "round", "rounds"})
    set(kept, std::max<Index>(earlier.count(kept), 0));
  if (earlier.text("state") == "finished") {
    const std::lock_guard lock(mutex_);
    has_finished_ = true;
  }
  set("token", token);
  set("state", "running");
  rewrite(exchange);
  exchange.anchor_at(site_, Exchange::numbered("launch", launch_));
}

void Presence::rewrite(const Exchange& exchange) {
  if (failure()) return;
  std::unique_lock lock(mutex_);
  Message status = status_;
  lock.unlock();
  for (const auto& [key, value] : {std::pair{"launch", launch_},
                                   {"beat", ++beat_},
                                   {"bytes_sent", exchange.shared().bytes_sent.load()},
                                   {"bytes_received", exchange.shared().bytes_received.load()}})
    status.facts[key] = std::to_string(value);
  status.set("period", period_);
  exchange.write(site_, Exchange::kStatus, status);
}

void Presence::keep_alive(const Exchange& exchange) {
  while (!failure()) {
    pause_for(period_);
    // The transfers report a store that fails.
    failure_of([&] {
      if (age_of(exchange.read(site_, Exchange::kStatus).message.value_or(Message())).first <= launch_)
        return rewrite(exchange);
      const std::lock_guard lock(mutex_);
      failure_ = second_job();
    });
  }
}

void Presence::say_goodbye(const Exchange& exchange) {
  std::unique_lock lock(mutex_);
  if (status_.text("state") == "running") status_.facts["state"] = has_finished_ ? "finished" : "stopped";
  lock.unlock();
  rewrite(exchange);
}

void Presence::set(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  status_.facts[key] = value;
}

void Presence::set_progress(Index step, Index round, Index rounds) {
  const std::lock_guard lock(mutex_);
  has_finished_ = false;
  for (const auto& [key, value] : {std::pair{"step", step}, {"round", round}, {"rounds", rounds}})
    status_.facts[key] = std::to_string(value);
}

std::string Presence::token() const {
  const std::lock_guard lock(mutex_);
  return status_.text("token");
}

std::optional<Error> Presence::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace codistill
