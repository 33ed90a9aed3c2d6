#include "codistill/core/error.hpp"
#include "codistill/storage/cipher.hpp"
#include "codistill/storage/file_system.hpp"

namespace codistill {

std::shared_ptr<FileSystem> remote_file_system(const std::string& scheme, const std::string&) {
  throw bad_input(
      "this codistill was built without libcurl, so it cannot reach {}:// URLs. Use a path, or build with "
      "-DCODISTILL_REMOTE=ON.",
      scheme);
}

std::string encrypt(std::string_view, std::string_view, std::string_view) {
  throw bad_input(
      "this codistill was built without OpenSSL, so it cannot use --exchange-key. Build with "
      "-DCODISTILL_REMOTE=ON.");
}

bool is_encrypted_with(std::string_view text, std::string_view secret) {
  return encrypt(text, secret, "").empty();
}

std::optional<std::string> decrypt(std::string_view text, std::string_view secret, std::string_view context) {
  return encrypt(text, secret, context);
}

}  // namespace codistill
