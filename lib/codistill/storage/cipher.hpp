// Authenticated encryption with a shared secret: AES-256-GCM, with a key of its own for each text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace codistill {

/// `context` is not stored, and must be the same to decrypt.
std::string encrypt(std::string_view text, std::string_view secret, std::string_view context);
/// Whether encrypt() made it with this secret.
bool is_encrypted_with(std::string_view encrypted, std::string_view secret);
/// Nothing if the secret or the context is another, or a bit has changed.
std::optional<std::string> decrypt(std::string_view encrypted, std::string_view secret,
                                   std::string_view context);

}  // namespace codistill
