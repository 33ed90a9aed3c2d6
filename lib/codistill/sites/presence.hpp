#pragma once

#include "codistill/sites/exchange.hpp"
#include "codistill/sites/transfers.hpp"

namespace codistill {

/// A site's `status` file, which its job rewrites every few seconds. Others see from it that the site is
/// alive, and a second job sees that the name is taken. Only its changes count, never anyone's clock.
class Presence {
 public:
  /// Changes with every rewrite. Empty unless a job says that it is running.
  static std::string sign_of_life(const Exchange& exchange, const std::string& site);

  Presence(std::string site, double site_timeout);

  /// Takes the site's name for this launch, once any earlier job has fallen silent. It may be repeated after
  /// a failure of the store.
  void claim(const Exchange& exchange);
  /// Rewrites the file until it is cancelled, or until a later launch has taken the name.
  void keep_alive(const Exchange& exchange);
  /// The last rewrite, with which the next launch need not wait.
  void say_goodbye(const Exchange& exchange);

  // From any thread.
  void set(const std::string& key, const std::string& value);
  void set(const std::string& key, Index value) { set(key, std::to_string(value)); }
  /// `rounds` counts those in which this site has taken part.
  void set_progress(Index step, Index round, Index rounds);
  /// Random, and the same for all of a site's launches.
  std::string token() const;
  std::optional<Error> failure() const;

 private:
  void rewrite(const Exchange& exchange);
  void require_silence(const Exchange& exchange, const Message& earlier) const;
  Error second_job() const;

  std::string site_;
  double period_;
  Index launch_ = 0, beat_ = 0;
  mutable std::mutex mutex_;
  bool has_finished_ = false;  ///< In an earlier launch. Only one that trains again undoes that.
  Message status_;
  std::optional<Error> failure_;
};

}  // namespace codistill
