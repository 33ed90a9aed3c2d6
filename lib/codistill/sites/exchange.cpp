#include "codistill/sites/exchange.hpp"

#include <unistd.h>

#include <filesystem>

#include "codistill/core/text.hpp"
#include "codistill/storage/cipher.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

/// An encrypted file is this, XXH3 of the rest in 16 digits, and the encrypted message. The hash needs no
/// key, so it tells a file that is still arriving from one that is not authentic.
constexpr std::string_view kEncryptedMark = "codistill sealed";
constexpr std::size_t kEncryptedStart = kEncryptedMark.size() + 16;
constexpr const char* kDamaged = "is damaged, or has not arrived whole";
constexpr Index kFormat = 1;

std::string read_secret(const std::string& path) {
  constexpr Index kLeastBytes = 16, kMostBytes = 1 << 16;
  if (path.empty()) return "";
  if (!is_regular_file(path) || access(path.c_str(), R_OK) != 0)
    throw bad_input("--exchange-key {} is no file that can be read.", path);
  std::string secret = file_size(path) > kMostBytes ? "" : read_file(path).value_or("");
  // What an editor adds must not make it another secret.
  if (secret.starts_with("\xEF\xBB\xBF")) secret.erase(0, 3);
  secret.erase(secret.find_last_not_of(" \t\r\n") + 1);
  secret.erase(0, secret.find_first_not_of(" \t\r\n"));
  if (std::ssize(secret) < kLeastBytes)
    throw bad_input(
        "--exchange-key {} must hold a random secret of 16 bytes to 64 kB. Make one with `openssl rand -hex "
        "32`.",
        path);
  encrypt("", secret, "");  // A build without OpenSSL says so now.
  return secret;
}

}  // namespace

Exchange::Exchange(const std::string& url, const std::string& key_file)
    : Exchange(std::shared_ptr<Shared>(new Shared{url, read_secret(key_file)})) {}

bool Exchange::is_at(const std::string& url) {
  const Location root(url);
  return root.is_folder() && (root / "sites").is_folder() && !(root / kCheckpointsName).exists() &&
         !(root / "config.json").exists();
}

std::string Exchange::binding_of(const std::string& site, const std::string& name) const {
  const bool has_run = name != kStatus && name != kOutline && !name.starts_with("launch-");
  return fmt::format("{}/{}/{}", has_run ? shared_->run : "", site, name);
}

void Exchange::require_anchor() const {
  if (!shared_->anchor.empty() && !path_exists(shared_->anchor))
    throw storage_error("{} has disappeared.", shared_->anchor);
}

TextInput Exchange::sealed(const std::string& site, const std::string& name, Message& message) const {
  require_anchor();
  const std::string binding = message.facts["belongs_to"] = binding_of(site, name);
  message.set("exchange_version", kFormat);
  std::string file = message.encode();
  if (shared_->secret.empty()) return TextInput(std::move(file));
  file = encrypt(file, shared_->secret, binding);
  return TextInput(std::move(file.insert(0, std::string(kEncryptedMark) + hash_text(file))));
}

Exchange::Arrival Exchange::opened(std::string file, const std::string& binding) const {
  const auto foreign = [](const char* fault) { return Arrival{.fault = fault, .is_foreign = true}; };
  const std::string& secret = shared_->secret;
  const bool is_encrypted = file.starts_with(kEncryptedMark) && file.size() > kEncryptedStart;
  if (is_encrypted) {
    const std::string_view encrypted = std::string_view(file).substr(kEncryptedStart);
    if (file.substr(kEncryptedMark.size(), 16) != hash_text(encrypted)) return {.fault = kDamaged};
    if (secret.empty()) return foreign("is encrypted, but --exchange-key is missing here");
    if (!is_encrypted_with(encrypted, secret)) return foreign("was encrypted with another --exchange-key");
    std::optional<std::string> text = decrypt(encrypted, secret, binding);
    if (!text) return foreign("is not authentic: it was changed, or is of another run, round or site");
    file = std::move(*text);
  }
  std::optional<Message> message = Message::decode(std::move(file));
  if (!message) return {.fault = kDamaged};
  if (!is_encrypted && !secret.empty())
    return foreign("is not encrypted, but this site has an --exchange-key");
  if (message->count("exchange_version") != kFormat) return foreign("is in the format of a newer codistill");
  if (message->text("belongs_to") != binding) return foreign("is of another run, round or site");
  return {std::move(message)};
}

Exchange::Arrival Exchange::read(const std::string& site, const std::string& name, Index most_bytes) const {
  const Location location = folder_of(site) / file_of(name);
  // On a server, asking first would take another request.
  if (const auto path = location.local_path(); path && !is_regular_file(*path)) return {};
  try {
    const std::unique_ptr<InputFile> file = location.open();
    if (file->size() > most_bytes + kMostHeaderBytes)
      return {.fault = "is larger than it can be", .is_foreign = true};
    shared_->bytes_received += file->size();
    return opened(file->text_at({0, file->size()}), binding_of(site, name));
  } catch (const MissingFile&) {
    return {};
  }
}

void Exchange::write(const std::string& site, const std::string& name, Message& message) const {
  TextInput content = sealed(site, name, message);
  (folder_of(site) / file_of(name)).write(content);
  shared_->bytes_sent += content.size();
}

bool Exchange::create(const std::string& site, const std::string& name, Message message) const {
  TextInput content = sealed(site, name, message);
  shared_->bytes_sent += content.size();
  return (folder_of(site) / file_of(name)).create(content);
}

void Exchange::make_folder(const std::string& site) const {
  const auto path = folder_of(site).local_path();
  if (!path) return;
  std::error_code error;
  std::filesystem::create_directories(*path, error);
  if (!error && access(path->c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (!error) return;
  const Error failure = storage_error("cannot write to {}: {}.", *path, error.message());
  const std::array lasting{EACCES, EPERM, EROFS, ENOTDIR, EEXIST, ENOENT};
  if (std::ranges::count(lasting, error.value()) > 0) throw RefusedRequest(failure);
  throw Error(failure);
}

void Exchange::remove_leftovers(const std::string& site) const {
  folder_of(site).remove_leftovers([](const std::string&) { return true; });
}

std::vector<std::string> Exchange::sites() const {
  std::vector<std::string> found;
  for (const FileInfo& entry : (root_ / "sites").list()) {
    if (entry.is_folder && !entry.name.starts_with('.')) found.push_back(entry.name);
  }
  return found;
}

std::vector<std::string> Exchange::names(const std::string& site) const {
  std::vector<std::string> found;
  for (const FileInfo& entry : folder_of(site).list()) {
    const std::string name = entry.name.substr(0, entry.name.find('.'));
    if (entry.name == file_of(name)) found.push_back(name);
  }
  return found;
}

std::vector<Index> Exchange::numbers(const std::string& site, const std::string& kind) const {
  std::vector<Index> found;
  for (const std::string& name : names(site)) {
    const Index number = parse_number<Index>(name.substr(name.rfind('-') + 1)).value_or(-1);
    if (name == numbered(kind, number)) found.push_back(number);
  }
  std::ranges::sort(found);
  return found;
}

std::string Exchange::numbered(const std::string& kind, Index number) {
  return fmt::format("{}-{:06}", kind, number);
}

}  // namespace codistill
