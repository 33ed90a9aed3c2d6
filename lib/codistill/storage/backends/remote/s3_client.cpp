#include "codistill/storage/backends/remote/s3_client.hpp"

#include "codistill/storage/url.hpp"

namespace codistill {

S3Client::S3Client(std::string bucket) : bucket_(std::move(bucket)), settings_(read_aws_settings()) {
  if (bucket_.empty() || percent_encoded(bucket_) != bucket_) {
    throw bad_input("an S3 URL is s3://BUCKET/KEY. The server's address goes in AWS_ENDPOINT_URL.");
  }
}

S3Response S3Client::call(const std::string& action, const S3Call& call) {
  return http_.retrying(action, [&] { return attempt(call); });
}

S3Response S3Client::upload(const std::string& action, S3Call put, std::string bytes) {
  if (const auto checksum = content_md5(bytes)) put.headers.push_back("Content-MD5: " + *checksum);
  TextInput content(std::move(bytes));
  put.method = "PUT";
  put.content = &content;
  put.part = {0, content.size()};
  return call(action, put);
}

S3Response S3Client::attempt(const S3Call& call) {
  settings_ =
      read_aws_settings();  // A long job outlives temporary credentials, which others renew in the file.
  const HttpRequest request = request_for(call);
  S3Response response{http_.send(request)};
  const bool is_xml = response.document.load_buffer(response.body.data(), response.body.size(),
                                                    pugi::parse_default | pugi::parse_ws_pcdata_single);
  if (response.succeeded() && (call.result.empty() || (is_xml && response.root().name() == call.result))) {
    return response;
  }
  if (response.status == 404 && call.may_be_missing && response.text("Code") != "NoSuchBucket")
    return response;

  const std::string region = response.header("x-amz-bucket-region");
  if (bucket_region_.empty() && !region.empty() && region != settings_.region &&
      percent_encoded(region) == region) {
    bucket_region_ = region;
    return attempt(call);
  }
  if ((response.status == 403 && call.may_be_denied) || (response.status == 412 && call.may_exist))
    return response;
  if (response.status == 409 && call.may_exist)
    throw RequestFailure("another write of it is under way", true);
  // The response to HEAD has no body to say why.
  if (call.method == "HEAD" && !response.may_pass()) {
    attempt({.method = "GET", .key = call.key, .headers = {"Range: bytes=0-0"}, .may_be_missing = true});
  }
  throw failure_in(response);
}

std::string S3Client::bucket_url(const std::string& region) const {
  const bool is_amazon = settings_.endpoint.empty();
  const std::string server =
      is_amazon ? fmt::format("https://s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "")
                : settings_.endpoint;
  const std::string host = split_url(server).host;
  const bool is_address = host.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos;
  // A certificate's wildcard does not cover a bucket with dots.
  const bool fits_in_host =
      !is_address && (scheme_of(server) == "http" || bucket_.find('.') == std::string::npos);
  const std::string& style = settings_.addressing_style;
  if (!fits_in_host || style == "path" || (style == "auto" && !is_amazon)) return server + "/" + bucket_;
  const auto start = server.find("://") + 3;
  return fmt::format("{}{}.{}/", server.substr(0, start), bucket_, server.substr(start));
}

HttpRequest S3Client::request_for(const S3Call& call) const {
  const std::string region = bucket_region_.empty() ? settings_.region : bucket_region_;
  const std::string url = joined(bucket_url(region), percent_encoded(call.key, "/"));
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

RequestFailure S3Client::failure_in(const S3Response& response) const {
  const std::string code = response.text("Code");
  if (response.status == 412) return {"it was replaced while it was being read", false};
  std::string cause = fmt::format("the server answered {}", response.status);
  if (!code.empty()) {
    cause += " " + fit_to_print(fmt::format("{}: {}", code, response.text("Message")),
                                {settings_.secret_key, settings_.session_token});
  } else if (response.succeeded()) {
    cause += ", but not as S3 does. Check AWS_ENDPOINT_URL";
  }
  if (response.status == 401 || response.status == 403) {
    cause += settings_.key_id.empty()
                 ? ". No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                 : ". Check the credentials and their rights";
  }
  return {cause,
          response.may_pass() || response.succeeded() || code == "RequestTimeout" || code == "BadDigest"};
}

}  // namespace codistill
