#include "codistill/storage/backends/remote/s3_client.hpp"

#include "codistill/storage/backends/remote/s3_signature.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {

S3Client::S3Client(std::string bucket, Tick tick)
    : bucket_(std::move(bucket)), settings_(read_aws_settings()), http_(std::move(tick)) {
  if (bucket_.empty() || percent_encoded(bucket_) != bucket_) {
    throw bad_input("an S3 URL is s3://BUCKET/KEY. The server's address goes in AWS_ENDPOINT_URL.");
  }
}

S3Answer S3Client::call(const std::string& action, const S3Call& call) {
  return http_.retrying(action, [&] { return attempt(call); });
}

S3Answer S3Client::attempt(const S3Call& call) {
  settings_ =
      read_aws_settings();  // A long job outlives temporary credentials, which others renew in the file.
  const HttpRequest request = request_for(call);
  S3Answer answer{http_.send(request)};
  const bool is_xml = answer.document.load_buffer(answer.body.data(), answer.body.size(),
                                                  pugi::parse_default | pugi::parse_ws_pcdata_single);
  if (answer.succeeded() && (call.result.empty() || (is_xml && answer.root().name() == call.result))) {
    return answer;
  }
  if (answer.status == 404 && call.may_be_missing && answer.text("Code") != "NoSuchBucket") return answer;

  const std::string region = answer.header("x-amz-bucket-region");
  if (bucket_region_.empty() && !region.empty() && region != settings_.region &&
      percent_encoded(region) == region) {
    bucket_region_ = region;
    return attempt(call);
  }
  // The answer to HEAD has no body to say why.
  if (call.method == "HEAD" && !answer.may_pass()) {
    attempt({.method = "GET", .key = call.key, .headers = {"Range: bytes=0-0"}, .may_be_missing = true});
  }
  throw failure_in(answer);
}

HttpRequest S3Client::request_for(const S3Call& call) const {
  const std::string region = bucket_region_.empty() ? settings_.region : bucket_region_;
  const std::string amazon =
      fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  std::string url = joined(settings_.endpoint + "/" + bucket_, percent_encoded(call.key, "/"));
  if (settings_.endpoint.empty()) {
    // Amazon's certificate does not cover a bucket with dots as a host's name.
    url = bucket_.find('.') == std::string::npos
              ? fmt::format("https://{}.{}/{}", bucket_, amazon, percent_encoded(call.key, "/"))
              : fmt::format("https://{}{}", amazon, url);
  }
  HttpRequest request{
      call.method,        url + query_string(call.query), call.headers, call.content, call.part, call.sink,
      settings_.ca_bundle};
  if (settings_.key_id.empty()) return request;
  if (!settings_.session_token.empty()) {
    request.headers.push_back("x-amz-security-token: " + settings_.session_token);
  }
  sign_for_s3(request, {settings_.key_id, settings_.secret_key, region}, std::time(nullptr));
  return request;
}

RequestFailure S3Client::failure_in(const S3Answer& answer) const {
  const std::string code = answer.text("Code");
  if (answer.status == 412) return {"it was replaced while it was being read", false};
  std::string cause = fmt::format("the server answered {}", answer.status);
  if (!code.empty()) {
    cause += " " + fit_to_print(fmt::format("{}: {}", code, answer.text("Message")),
                                {settings_.secret_key, settings_.session_token});
  } else if (answer.succeeded()) {
    cause += ", but not as S3 does. Check AWS_ENDPOINT_URL";
  }
  if (answer.status == 401 || answer.status == 403) {
    cause += settings_.key_id.empty()
                 ? ". No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                 : ". Check the credentials and their rights";
  }
  return {cause, answer.may_pass() || answer.succeeded() || code == "RequestTimeout"};
}

}  // namespace codistill
