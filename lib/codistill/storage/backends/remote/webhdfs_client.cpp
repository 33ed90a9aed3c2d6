#include "codistill/storage/backends/remote/webhdfs_client.hpp"

#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "codistill/storage/backends/remote/webhdfs_token.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

constexpr const char* kXsrfHeader = "X-XSRF-HEADER: codistill";

}  // namespace

WebHdfsClient::WebHdfsClient(bool with_tls, const std::string& authority)
    : with_tls_(with_tls), token_(environment("WEBHDFS_DELEGATION_TOKEN").value_or("")) {
  // A user name may hold an "@" of its own, as Kerberos principals do, and libcurl would end it there.
  const auto at = authority.rfind('@');
  if (at != std::string::npos) user_ = percent_decoded(authority.substr(0, at));
  UrlParts url = split_url("http://" + authority.substr(at + 1));
  if (url.host.empty()) throw bad_input("a WebHDFS URL needs the name node, as in webhdfs://HOST:9870/PATH.");
  if (url.port.empty()) url.port = with_tls ? "9871" : "9870";
  address_ = fmt::format("{}://{}:{}/webhdfs/v1/", with_tls ? "https" : "http", url.host, url.port);
  for (const char* name : {"HADOOP_USER_NAME", "USER"}) {
    if (user_.empty()) user_ = environment(name).value_or("");
  }
}

nlohmann::json WebHdfsClient::attempt(const WebHdfsCall& call) {
  const std::string status_query = query_for("GETFILESTATUS", {});
  paths_.check_name_node(call.path, address_, status_query);
  if (call.query.contains("destination")) {
    paths_.check_name_node(call.query.at("destination"), address_, status_query);
  }
  if (call.content != nullptr) announce_token();
  const HttpResponse response =
      follow({.method = call.method,
              .url = address_ + percent_encoded(call.path, "/") + query_for(call.operation, call.query),
              .headers = {kXsrfHeader},
              .sink = call.sink},
             call);
  nlohmann::json body =
      response.body.empty() ? nlohmann::json::object() : nlohmann::json::parse(response.body, nullptr, false);
  if (response.succeeded() && body.is_object()) return body;
  // Any web server says 404, but only Hadoop says why.
  if (response.status == call.tolerated && body.contains("RemoteException")) return nullptr;
  throw failure_in(response, body);
}

std::string WebHdfsClient::query_for(const std::string& operation,
                                     std::map<std::string, std::string> query) const {
  query["op"] = operation;
  if (!token_.empty()) query["delegation"] = token_;
  if (token_.empty() && !user_.empty()) query["user.name"] = user_;
  return query_string(query);
}

/// A refusal that has nothing to do with the path must not pass for the probe's result.
std::string WebHdfsClient::body_of_probe(const std::string& url) {
  const HttpResponse response = http_.send({.method = "GET", .url = url, .headers = {kXsrfHeader}});
  if (response.status == 404) return response.body;
  if (response.body.find("AccessControlException") != std::string::npos) return "";  // Of the root alone.
  const RequestFailure failure = failure_in(response, nlohmann::json::parse(response.body, nullptr, false));
  if (failure.may_pass || response.status == 401 || response.status == 403) throw RequestFailure(failure);
  return "";
}

/// At the first upload, because only a job that writes needs the token to its end.
void WebHdfsClient::announce_token() {
  if (std::exchange(is_token_announced_, true)) return;
  const std::string lifetime = describe_token_lifetime(token_);
  if (!lifetime.empty()) Console(true).info("The delegation token for HDFS {}.", lifetime);
}

/// The content goes only to the data node that the name node names.
HttpResponse WebHdfsClient::follow(HttpRequest request, const WebHdfsCall& call) {
  constexpr int kMostRedirects = 5;
  for (int redirects = 0;; ++redirects) {
    HttpResponse response = http_.send(request);
    if (response.status != 307 || redirects == kMostRedirects) return response;
    request.url = response.header("location");
    const std::string scheme = scheme_of(request.url);
    if (scheme != "https" && (with_tls_ || scheme != "http")) {
      throw RequestFailure(fmt::format("the server redirects to an address that is not {}",
                                       with_tls_ ? "encrypted" : "of the web"),
                           false);
    }
    request.url = paths_.data_node_url(call.path, request.url);
    if (call.content == nullptr || request.content != nullptr) continue;
    request.content = call.content;
    request.part = {0, call.content->size()};
    request.headers.emplace_back("Content-Type: application/octet-stream");
  }
}

RequestFailure WebHdfsClient::failure_in(const HttpResponse& response, const nlohmann::json& body) const {
  const auto field = [&](const char* name) {
    const nlohmann::json::json_pointer pointer(std::string("/RemoteException/") + name);
    return body.contains(pointer) && body[pointer].is_string() ? body[pointer].get<std::string>() : "";
  };
  const std::string exception = field("exception");
  // A data node passes the name node's exceptions on under other names, so that only their words tell.
  const std::string words = exception + ": " + field("message");
  const auto says = [&](const char* text) { return words.find(text) < words.find('\n'); };
  if (says("SafeModeException") || says("Name node is in safe mode")) {
    RequestFailure failure("the name node is in safe mode, as after a restart or during maintenance", true);
    failure.is_slow_to_pass = true;
    return failure;
  }
  std::string cause = fmt::format("the server answered {}", response.status);
  if (!exception.empty()) cause += " " + fit_to_print(words, {token_});
  if (says("QuotaExceededException") || (says(" quota ") && says(" is exceeded"))) {
    return {fmt::format("{}. {}", cause, kQuotaAdvice), false};
  }
  if (says("InvalidToken") || (says("token (") && (says("is expired") || says("can't be found in cache")))) {
    const std::string lifetime = describe_token_lifetime(token_);
    return {fmt::format("{}. The delegation token has lapsed or was cancelled. {}Put a new one in "
                        "WEBHDFS_DELEGATION_TOKEN",
                        cause, lifetime.empty() ? "" : "It " + lifetime + ". "),
            false};
  }
  if (response.status == 401) {
    cause += ". Put a valid token in WEBHDFS_DELEGATION_TOKEN, or the user in HADOOP_USER_NAME";
  } else if (exception == "StandbyException") {
    cause += ". Name the active name node";
  } else if (exception.empty() && !response.may_pass()) {
    cause += ", but not as WebHDFS does. Check that the port is the name node's web port";
  }
  return {cause, response.may_pass() || exception == "StandbyException" ||
                     exception == "RetriableException" || exception == "IOException"};
}

}  // namespace codistill
