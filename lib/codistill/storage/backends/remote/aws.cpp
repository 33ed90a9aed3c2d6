#include "codistill/storage/backends/remote/aws.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>
#include <map>

#include "codistill/core/error.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

using Profile = std::map<std::string, std::string>;

std::string without_blanks(const std::string& text) {
  const auto first = text.find_first_not_of(" \t\r\n");
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

std::string first_set(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    if (std::string value = without_blanks(environment(name).value_or("")); !value.empty()) return value;
  }
  return otherwise;
}

/// Adds the section's keys, and says whether the file has it. Keys nested under another service are skipped.
/// inih cannot do this: it cuts section names at 49 bytes and lines at 200, and SSO profiles and session
/// tokens are longer.
bool read_profile(const std::string& path, const std::string& name, Profile& profile) {
  bool found = false;
  bool inside = false;
  std::string group;
  for (const std::string& raw : split(read_file(path).value_or(""), '\n')) {
    const std::string line = without_blanks(raw);
    const auto equals = line.find('=');
    if (line.starts_with('[')) {
      const std::string title = without_blanks(line.substr(1, line.find(']') - 1));
      inside = title == name || title == "profile " + name;
      found = found || inside;
      group.clear();
    } else if (inside && equals != std::string::npos && line[0] != '#' && line[0] != ';') {
      const std::string key = lower_case(without_blanks(line.substr(0, equals)));
      const std::string value = without_blanks(line.substr(equals + 1));
      if (raw[0] == line[0]) group = value.empty() ? key : "";
      if (group.empty() || group == "s3") profile[key] = value;
    }
  }
  return found;
}

std::string profile_name() { return first_set({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}, "default"); }

Profile chosen_profile() {
  const std::string name = profile_name();
  const std::string folder = first_set({"HOME"}) + "/.aws";
  const std::string config = first_set({"AWS_CONFIG_FILE"}, folder + "/config");
  const std::string credentials = first_set({"AWS_SHARED_CREDENTIALS_FILE"}, folder + "/credentials");
  Profile profile;
  const bool configured = read_profile(config, name, profile);
  if (!read_profile(credentials, name, profile) && !configured && name != "default") {
    throw bad_input("the AWS profile \"{}\" is neither in {} nor in {}.", name, credentials, config);
  }
  return profile;
}

/// Keys beside a role are only those that may assume it. Without any, requests would be anonymous.
void refuse_roles(Profile& profile) {
  const bool is_in_profile = !profile["role_arn"].empty();
  const bool is_in_variables =
      !first_set({"AWS_ROLE_ARN"}).empty() && !first_set({"AWS_WEB_IDENTITY_TOKEN_FILE"}).empty();
  if (!is_in_profile && !is_in_variables) return;
  throw bad_input(
      "{}, but codistill cannot assume a role. Export the role's keys first: eval \"$(aws configure "
      "export-credentials --format env)\"",
      is_in_profile ? fmt::format("the AWS profile \"{}\" has a role_arn", profile_name())
                    : "AWS_ROLE_ARN is set");
}

std::string addressing_style_of(Profile& profile) {
  const std::string& style = profile["addressing_style"];
  if (style.empty()) return "auto";
  if (style == "path" || style == "virtual" || style == "auto") return style;
  throw bad_input("addressing_style is {} in the AWS profile \"{}\", but must be path, virtual or auto.",
                  excerpt(style), profile_name());
}

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

std::span<const unsigned char> unsigned_chars(std::string_view text) {
  return {reinterpret_cast<const unsigned char*>(text.data()), text.size()};
}

Digest sha256(std::string_view text) {
  Digest digest{};
  SHA256(unsigned_chars(text).data(), text.size(), digest.data());
  return digest;
}

Digest hmac(std::span<const unsigned char> key, std::string_view text) {
  Digest digest{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), unsigned_chars(text).data(), text.size(),
       digest.data(), nullptr);
  return digest;
}

std::string hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

std::string timestamp(std::time_t now) {
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
  return text.data();
}

}  // namespace

AwsSettings read_aws_settings() {
  Profile profile = chosen_profile();
  AwsSettings settings{first_set({"AWS_ACCESS_KEY_ID"}), first_set({"AWS_SECRET_ACCESS_KEY"}),
                       first_set({"AWS_SESSION_TOKEN"})};
  if (settings.key_id.empty() && settings.secret_key.empty()) {
    refuse_roles(profile);
    settings = {profile["aws_access_key_id"], profile["aws_secret_access_key"], profile["aws_session_token"]};
  }
  if (settings.key_id.empty() != settings.secret_key.empty()) {
    throw bad_input("S3 needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, but only one is set.");
  }
  settings.region = first_set({"AWS_REGION", "AWS_DEFAULT_REGION"}, profile["region"]);
  if (settings.region.empty()) settings.region = "us-east-1";
  settings.ca_bundle = first_set({"AWS_CA_BUNDLE"}, profile["ca_bundle"]);
  settings.addressing_style = addressing_style_of(profile);
  std::string& endpoint = settings.endpoint;
  endpoint = first_set({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, profile["endpoint_url"]);
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  const bool is_web = scheme_of(endpoint) == "http" || scheme_of(endpoint) == "https";
  if (!endpoint.empty() && (!is_web || endpoint.find_first_of("@?#") != std::string::npos)) {
    throw bad_input(
        "AWS_ENDPOINT_URL must look like https://HOST or http://HOST:PORT, without a user or a query.");
  }
  // Their owners have said that they do not mean Amazon, which must then not get their data.
  if (endpoint.empty() && profile.contains("services")) {
    throw bad_input(
        "the AWS profile has a services section, which codistill does not read. Set AWS_ENDPOINT_URL.");
  }
  return settings;
}

std::optional<std::string> content_md5(std::string_view content) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned bytes = 0;
  if (EVP_Digest(content.data(), content.size(), digest.data(), &bytes, EVP_md5(), nullptr) != 1) {
    return std::nullopt;
  }
  std::array<unsigned char, 2 * sizeof digest> text{};
  const int letters = EVP_EncodeBlock(text.data(), digest.data(), static_cast<int>(bytes));
  return std::string(text.begin(), text.begin() + letters);
}

void sign_for_s3(HttpRequest& request, const SigningKey& key, std::time_t now) {
  constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";
  constexpr std::string_view kPayload = "UNSIGNED-PAYLOAD";
  const std::string time = timestamp(now);
  const UrlParts url = split_url(request.url);
  request.headers.push_back("Host: " + url.host + (url.port.empty() ? "" : ":" + url.port));
  request.headers.push_back(fmt::format("x-amz-content-sha256: {}", kPayload));
  request.headers.push_back("x-amz-date: " + time);

  std::map<std::string, std::string> sorted;
  for (const std::string& header : request.headers) {
    const auto colon = header.find(": ");
    sorted[lower_case(header.substr(0, colon))] = header.substr(colon + 2);
  }
  std::string lines;
  std::string names;
  for (const auto& [name, value] : sorted) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string canonical_request =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, url.path, url.query, lines, names, kPayload);

  const std::string date = time.substr(0, 8);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", date, key.region);
  const Digest signing_key =
      hmac(hmac(hmac(hmac(unsigned_chars("AWS4" + key.secret), date), key.region), "s3"), "aws4_request");
  const Digest signature = hmac(
      signing_key, fmt::format("{}\n{}\n{}\n{}", kAlgorithm, time, scope, hex(sha256(canonical_request))));
  request.headers.push_back(fmt::format("Authorization: {} Credential={}/{}, SignedHeaders={}, Signature={}",
                                        kAlgorithm, key.id, scope, names, hex(signature)));
}

}  // namespace codistill
