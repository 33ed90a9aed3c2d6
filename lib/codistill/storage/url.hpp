#pragma once

#include <optional>
#include <string>
#include <string_view>

// Wherever a URL is taken, a plain path is too. Nothing here touches a file or the network.
namespace codistill {

/// "s3" for "S3://bucket/key"; empty for a plain path.
std::string scheme_of(std::string_view url);

/// The path that a plain path or a file:// URL names; nothing for other URLs.
std::optional<std::string> local_path_of(std::string_view url);

/// Without a password and without a query, in which tokens and signatures travel.
std::string without_secrets(std::string_view url);

/// A spelling that works from any folder, and that may be stored.
std::string absolute_url(std::string_view url);

/// Leaves letters, digits, "-._~" and the characters of `spared`.
std::string percent_encoded(std::string_view text, std::string_view spared = "");
std::string percent_decoded(std::string_view text);

}  // namespace codistill
