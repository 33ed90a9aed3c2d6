#pragma once

#include <nlohmann/json.hpp>

#include "codistill/storage/backends/remote/http.hpp"
#include "codistill/storage/backends/remote/webhdfs_paths.hpp"

namespace codistill {

constexpr const char* kQuotaAdvice = "Remove files there, or ask for a larger quota";

struct WebHdfsCall {
  std::string method;
  std::string operation;
  std::string path;
  std::map<std::string, std::string> query;
  InputFile* content = nullptr;
  std::span<std::byte> sink;
  /// A status that is a result rather than a failure.
  long tolerated = 0;
};

/// Requests to one name node, and to the data nodes that it names.
class WebHdfsClient {
 public:
  /// `authority` is [USER@]HOST[:PORT].
  WebHdfsClient(bool with_tls, const std::string& authority);

  Http& http() { return http_; }

  /// One attempt. Returns an object, which is empty if there was no body; or null for the tolerated status.
  nlohmann::json attempt(const WebHdfsCall& call);

 private:
  std::string query_for(const std::string& operation, std::map<std::string, std::string> query) const;
  std::string body_of_probe(const std::string& url);
  void announce_token();
  HttpResponse follow(HttpRequest request, const WebHdfsCall& call);
  RequestFailure failure_in(const HttpResponse& response, const nlohmann::json& body) const;

  bool with_tls_;
  std::string address_;
  std::string user_;
  std::string token_;
  bool is_token_announced_ = false;
  Http http_;
  WebHdfsPaths paths_{[this](const std::string& url) { return body_of_probe(url); }};
};

}  // namespace codistill
