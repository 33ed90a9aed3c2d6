#pragma once

#include <optional>
#include <span>

#include "codistill/storage/safetensors.hpp"

namespace codistill {

/// XXH3, in 16 digits.
std::string hash_text(std::string_view bytes);

/// One file of the exchange: safetensors, whose metadata has the facts and a checksum of the whole.
struct Message {
  /// Nothing if the file is damaged or incomplete. The header's list of tensors is not read: a receiver knows
  /// what the payload must be.
  static std::optional<Message> decode(std::string file);
  /// It also notes the checksum among the facts.
  std::string encode();

  /// Empty, -1 and NaN for a fact that is missing or of another kind.
  std::string text(const std::string& key) const;
  Index count(const std::string& key) const;
  double number(const std::string& key) const;
  void set(const std::string& key, double value);

  void add_tensor(const std::string& name, const Shape& shape, std::span<const float> values);
  const std::uint8_t* bytes() const { return reinterpret_cast<const std::uint8_t*>(payload.data()); }
  /// Copies floats out of the payload, from this one on.
  void read_floats(Index first, std::span<float> to) const;

  safetensors::Metadata facts = {};
  std::vector<safetensors::Entry> tensors = {};
  std::string payload = {};
};

}  // namespace codistill
