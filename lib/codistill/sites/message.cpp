#include "codistill/sites/message.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "codistill/core/hash.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/little_endian.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr std::string_view kChecksumKey = R"("checksum":")";
constexpr std::size_t kChecksumDigits = 16, kPrefixBytes = 8;

/// XXH3 of the file while the checksum's digits are zeros. It puts that there, and returns it.
std::string fill_in_checksum(std::string& file, std::size_t at) {
  file.replace(at, kChecksumDigits, kChecksumDigits, '0');
  std::string checksum = hash_text(file);
  file.replace(at, kChecksumDigits, checksum);
  return checksum;
}

}  // namespace

std::string hash_text(std::string_view bytes) { return format_hash(Hasher().add(bytes_of(bytes)).value()); }

std::optional<Message> Message::decode(std::string file) {
  constexpr Index kMostValues = 500'000;
  if (!safetensors::looks_like(file)) return std::nullopt;
  const auto length = from_little_endian<std::uint64_t>(file.data());
  if (length > file.size() - kPrefixBytes) return std::nullopt;
  const std::string header = file.substr(kPrefixBytes, length);
  const std::size_t key = header.find(kChecksumKey), at = key + kChecksumKey.size();
  if (key == std::string::npos || at + kChecksumDigits > length ||
      header.substr(at, kChecksumDigits) != fill_in_checksum(file, kPrefixBytes + at) ||
      exceeded_json_limit(header, kMostValues))
    return std::nullopt;
  const SortedJson document = SortedJson::parse(header, nullptr, false);
  if (!document.is_object() || !document.contains("__metadata__")) return std::nullopt;
  Message message;
  for (const auto& [name, value] : document["__metadata__"].items()) {
    if (value.is_string()) message.facts[name] = value.get<std::string>();
  }
  message.payload = std::move(file.erase(0, kPrefixBytes + length));
  return message;
}

std::string Message::encode() {
  facts["checksum"] = std::string(kChecksumDigits, '0');
  std::string file = safetensors::format_header(tensors, facts);
  const std::size_t at = file.find(kChecksumKey) + kChecksumKey.size();
  facts["checksum"] = fill_in_checksum(file += payload, at);
  return file;
}

std::string Message::text(const std::string& key) const { return facts.contains(key) ? facts.at(key) : ""; }

Index Message::count(const std::string& key) const {
  const double value = number(key);
  return value >= 0 && value < 0x1p53 ? static_cast<Index>(value) : -1;
}

double Message::number(const std::string& key) const { return parse_number<double>(text(key)).value_or(NAN); }

void Message::set(const std::string& key, double value) { facts[key] = fmt::format("{}", value); }

void Message::add_tensor(const std::string& name, const Shape& shape, std::span<const float> values) {
  tensors.push_back({name, shape});
  payload.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void Message::read_floats(Index first, std::span<float> to) const {
  if (!to.empty()) std::memcpy(to.data(), payload.data() + first * sizeof(float), to.size_bytes());
}

}  // namespace codistill
