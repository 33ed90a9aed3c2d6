#include "codistill/storage/backends/remote/http.hpp"

#include <curl/curl.h>

#include <cmath>
#include <random>
#include <thread>

#include "codistill/core/clock.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/backends/remote/http_exchange.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

template <class T>
T positive_setting(const char* name, std::optional<T> (*parse)(std::string_view), T usual) {
  const std::string text = environment(name).value_or("");
  if (text.empty()) return usual;
  if (const auto value = parse(text); value && *value > 0) return *value;
  throw bad_input("{} is \"{}\", but must be a positive number.", name, text);
}

}  // namespace

std::string query_string(const std::map<std::string, std::string>& parameters) {
  std::string query;
  for (const auto& [name, value] : parameters) {
    query += fmt::format("{}{}={}", query.empty() ? '?' : '&', name, percent_encoded(value));
  }
  return query;
}

std::string fit_to_print(std::string text, const std::vector<std::string>& secrets) {
  constexpr std::size_t kLongest = 300;
  for (const std::string& secret : secrets) {
    for (const std::string& form : {secret, percent_encoded(secret)}) {
      for (auto at = text.find(form); !form.empty() && at != std::string::npos;
           at = text.find(form, at + 3)) {
        text.replace(at, form.size(), "***");
      }
    }
  }
  text.resize(std::min({text.size(), text.find('\n'), text.find("delegation="), kLongest}));
  std::erase_if(text, [](unsigned char letter) { return letter < ' '; });
  text.erase(text.find_last_not_of(". ") + 1);
  return text;
}

UrlParts split_url(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_PATH_AS_IS) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which) -> std::string {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, 0);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text != nullptr ? text : "";
  };
  return {part(CURLUPART_HOST), part(CURLUPART_PORT), part(CURLUPART_PATH), part(CURLUPART_QUERY)};
}

struct Http::Connection {
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> pool{curl_multi_init(), curl_multi_cleanup};
};

Http::Http()
    : most_attempts_(positive_setting("CODISTILL_STORAGE_ATTEMPTS", parse_number<int>, 6)),
      timeout_(positive_setting("CODISTILL_STORAGE_TIMEOUT", parse_duration, 30.0)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) throw storage_error("libcurl cannot start: {}.", curl_easy_strerror(started));
}

Http::~Http() = default;

HttpResponse Http::send(const HttpRequest& request) {
  // The content may itself come from this server, and then needs a connection of its own.
  auto connection = idle_ ? std::move(idle_) : std::make_unique<Connection>();
  HttpResponse response = exchange(connection->pool.get(), request, timeout_);
  idle_ = std::move(connection);
  return response;
}

void Http::give_up_if_due(const std::string& action, const RequestFailure& failure, int attempts) const {
  const Index most_retries = Index{most_attempts_ - 1} * (failure.is_slow_to_pass ? 3 : 1);
  if (failure.may_pass && attempts <= most_retries) return;
  const Error error =
      storage_error("cannot {}{}: {}.", action, attempts > 1 ? fmt::format(" in {} attempts", attempts) : "",
                    failure.what());
  if (failure.may_pass) throw Error(error);
  throw RefusedRequest(error);
}

void Http::announce(const std::string& action, const RequestFailure& failure) {
  Console(true).warn("cannot {} yet: {}. Trying again.", action, failure.what());
}

void Http::pause_after(int attempts) {
  // The scatter keeps the nodes of a job from coming back at the same moment.
  std::random_device chance;
  const double pause =
      std::min(0.25 * std::pow(2.0, attempts - 1), 30.0) * std::uniform_real_distribution(0.75, 1.25)(chance);
  for (const Stopwatch paused; paused.seconds() < pause; heartbeat())
    std::this_thread::sleep_for(Seconds(0.02));
}

void Http::briefly(const std::function<void()>& work) noexcept {
  const int most_attempts = std::exchange(most_attempts_, 1);
  const HeartbeatHandler deadline([watch = Stopwatch()] {
    if (watch.seconds() > 1) throw RequestFailure("no time", false);
  });
  try {
    work();
  } catch (const std::exception&) {
    // What stays is a leftover, which nobody takes for a file and the next launch removes.
  }
  most_attempts_ = most_attempts;
}

}  // namespace codistill
