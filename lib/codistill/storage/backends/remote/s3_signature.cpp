#include "codistill/storage/backends/remote/s3_signature.hpp"

#include <curl/curl.h>
#include <fmt/ranges.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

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

/// Empty if the URL has no such part. A malformed URL is left for the request itself to report.
std::string part_of(const std::string& url, CURLUPart part) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_PATH_AS_IS | CURLU_GUESS_SCHEME);
  char* text = nullptr;
  curl_url_get(parsed.get(), part, &text, CURLU_NO_DEFAULT_PORT);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text != nullptr ? text : "";
}

std::string timestamp(std::time_t now) {
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
  return text.data();
}

}  // namespace

void sign_for_s3(HttpRequest& request, const SigningKey& key, std::time_t now) {
  constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";
  constexpr std::string_view kPayload = "UNSIGNED-PAYLOAD";
  const std::string time = timestamp(now);
  const std::string port = part_of(request.url, CURLUPART_PORT);
  request.headers.push_back("Host: " + part_of(request.url, CURLUPART_HOST) +
                            (port.empty() ? "" : ":" + port));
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
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, part_of(request.url, CURLUPART_PATH),
                  part_of(request.url, CURLUPART_QUERY), lines, names, kPayload);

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
