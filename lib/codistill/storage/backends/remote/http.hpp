#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "codistill/core/error.hpp"
#include "codistill/storage/file_system.hpp"

namespace codistill {

/// Each is empty if the URL lacks it, and all are if the URL is malformed.
struct UrlParts {
  std::string host, port, path, query;
};

UrlParts split_url(const std::string& url);

struct HttpRequest {
  std::string method;
  std::string url;
  std::vector<std::string> headers;
  InputFile* content = nullptr;
  Range part;                 ///< Of the content.
  std::span<std::byte> sink;  ///< Takes a successful response's body, which must fill it.
  std::string ca_bundle;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By their names in lower case.
  std::string body;

  bool succeeded() const { return status / 100 == 2; }
  bool may_pass() const { return status == 408 || status == 429 || (status >= 500 && status != 501); }
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

/// Why a request failed, without its URL, in which a token may travel.
struct RequestFailure : std::runtime_error {
  RequestFailure(const std::string& cause, bool passing) : std::runtime_error(cause), may_pass(passing) {}
  bool may_pass;
  bool is_slow_to_pass = false;  ///< Minutes rather than seconds. It is announced, and gets more attempts.
};

/// Sorted and encoded as a signature needs it.
std::string query_string(const std::map<std::string, std::string>& parameters);

/// A server's words as one short line, without these secrets.
std::string fit_to_print(std::string text, const std::vector<std::string>& secrets);

/// One connection that is kept open. It verifies certificates and follows no redirect.
class Http {
 public:
  Http();
  ~Http();

  /// One attempt. Throws a RequestFailure if no whole response comes.
  HttpResponse send(const HttpRequest& request);

  /// Repeats `attempt` with growing pauses while it throws a RequestFailure that may pass. The last one
  /// becomes the error "cannot ACTION: cause".
  template <class Attempt>
  auto retrying(const std::string& action, Attempt attempt) {
    bool is_announced = false;
    for (int number = 1;; ++number) {
      try {
        return attempt();
      } catch (const RequestFailure& failure) {
        give_up_if_due(action, failure, number);
        if (failure.is_slow_to_pass && !std::exchange(is_announced, true)) announce(action, failure);
        pause_after(number);
      }
    }
  }

  /// For cleaning up after a failure: one attempt of at most a second, whose own failure is ignored.
  void briefly(const std::function<void()>& work) noexcept;

 private:
  struct Connection;
  void give_up_if_due(const std::string& action, const RequestFailure& failure, int attempts) const;
  static void announce(const std::string& action, const RequestFailure& failure);
  static void pause_after(int attempts);

  int most_attempts_;
  double timeout_;
  std::unique_ptr<Connection> idle_;
};

}  // namespace codistill
