// An encrypted text is a random salt, a check of the secret, the ciphertext and GCM's tag.
#include "codistill/storage/cipher.hpp"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <memory>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

constexpr int kSaltBytes = 32, kCheckBytes = 8, kTagBytes = 16;

const unsigned char* as_input(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* as_output(char* text) { return reinterpret_cast<unsigned char*>(text); }

void require_openssl(bool has_worked) {
  if (!has_worked) throw Error(ExitCode::failed, "OpenSSL cannot use AES-256-GCM with HMAC-SHA256 here.");
}

/// 32 bytes.
std::string derived(std::string_view secret, std::string_view salt, const char* purpose) {
  const std::string text = std::string(salt) + purpose;
  std::string bytes(32, '\0');
  require_openssl(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()), as_input(text),
                       text.size(), as_output(bytes.data()), nullptr) != nullptr);
  return bytes;
}

/// Writes the tag when it encrypts, and otherwise returns whether the tag is right.
bool run_gcm(bool encrypts, const std::string& key, std::string_view context, std::string_view in, char* out,
             char* tag) {
  constexpr std::size_t kPiece = 64 << 20;
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> cipher(EVP_CIPHER_CTX_new(),
                                                                          EVP_CIPHER_CTX_free);
  const std::string nonce(12, '\0');  // No key is used twice.
  int length = 0;
  require_openssl(cipher &&
                  EVP_CipherInit_ex(cipher.get(), EVP_aes_256_gcm(), nullptr, as_input(key), as_input(nonce),
                                    encrypts ? 1 : 0) == 1 &&
                  EVP_CipherUpdate(cipher.get(), nullptr, &length, as_input(context),
                                   static_cast<int>(context.size())) == 1);
  for (std::size_t at = 0; at < in.size(); at += kPiece, heartbeat()) {
    const std::string_view piece = in.substr(at, kPiece);
    require_openssl(EVP_CipherUpdate(cipher.get(), as_output(out + at), &length, as_input(piece),
                                     static_cast<int>(piece.size())) == 1);
  }
  if (!encrypts)
    require_openssl(EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, tag) == 1);
  const bool is_right = EVP_CipherFinal_ex(cipher.get(), as_output(out + in.size()), &length) == 1;
  if (encrypts)
    require_openssl(is_right && EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_GET_TAG, kTagBytes, tag) == 1);
  return is_right;
}

}  // namespace

std::string encrypt(std::string_view text, std::string_view secret, std::string_view context) {
  std::string salt(kSaltBytes, '\0');
  require_openssl(RAND_bytes(as_output(salt.data()), kSaltBytes) == 1);
  std::string all = salt + derived(secret, salt, "check").substr(0, kCheckBytes);
  all.resize(all.size() + text.size() + kTagBytes);
  run_gcm(true, derived(secret, salt, "key"), context, text, &all[kSaltBytes + kCheckBytes],
          &all[all.size() - kTagBytes]);
  return all;
}

bool is_encrypted_with(std::string_view encrypted, std::string_view secret) {
  return encrypted.size() >= kSaltBytes + kCheckBytes + kTagBytes &&
         derived(secret, encrypted.substr(0, kSaltBytes), "check")
             .starts_with(encrypted.substr(kSaltBytes, kCheckBytes));
}

std::optional<std::string> decrypt(std::string_view encrypted, std::string_view secret,
                                   std::string_view context) {
  if (!is_encrypted_with(encrypted, secret)) return std::nullopt;
  std::string tag(encrypted.substr(encrypted.size() - kTagBytes));
  std::string text(encrypted.size() - kSaltBytes - kCheckBytes - kTagBytes, '\0');
  if (!run_gcm(false, derived(secret, encrypted.substr(0, kSaltBytes), "key"), context,
               encrypted.substr(kSaltBytes + kCheckBytes, text.size()), text.data(), tag.data()))
    return std::nullopt;
  return text;
}

}  // namespace codistill
