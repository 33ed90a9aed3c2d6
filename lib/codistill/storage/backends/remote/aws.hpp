#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "codistill/storage/backends/remote/http.hpp"

// What a client of S3 needs from AWS: its settings files and its signature.
namespace codistill {

/// What is not set is empty, except the region and the addressing style.
struct AwsSettings {
  std::string key_id, secret_key, session_token;
  std::string region, endpoint, ca_bundle;
  std::string addressing_style;  ///< "path", "virtual" or "auto".
};

/// From the AWS_* variables, and else from the profile in the files of ~/.aws. No service is asked.
AwsSettings read_aws_settings();

/// The value of a Content-MD5 header; nothing where OpenSSL forbids MD5, as in FIPS mode.
std::optional<std::string> content_md5(std::string_view content);

struct SigningKey {
  std::string id;
  std::string secret;
  std::string region;
};

/// Adds the headers of AWS Signature Version 4. The URL's path and query must be encoded and sorted already.
/// The content is covered only through its Content-MD5 header.
///
/// libcurl can sign too, but not in every version that users have: from 8.14 on it refuses paths that must
/// stay as they are, and 8.14 signs a "+" in a query as a space.
void sign_for_s3(HttpRequest& request, const SigningKey& key, std::time_t now);

}  // namespace codistill
