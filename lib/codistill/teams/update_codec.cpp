#include "codistill/teams/update_codec.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

Index encoded_bytes(ExchangeType type, Index values) {
  if (!is_quantized(type)) return values * (type == ExchangeType::bf16 ? 2 : 4);
  return 4 + divide_up(values, type == ExchangeType::int4 ? 2 : 4);
}

using Codes = std::array<int, UpdateCodec::kBlock>;

/// The first of a byte's codes has its lowest bits.
template <int Bits>
void pack(const Codes& codes, std::size_t count, std::uint8_t* bytes) {
  constexpr std::size_t kInByte = 8 / Bits;
  for (std::size_t i = 0; i * kInByte < count; ++i) {
    int byte = 0;
    for (std::size_t k = 0; k < kInByte; ++k) byte |= codes[i * kInByte + k] << k * Bits;
    bytes[i] = static_cast<std::uint8_t>(byte);
  }
}

/// For each byte, its codes less the middle one.
template <int Bits>
constexpr auto kLevels = [] {
  std::array<std::array<float, 8 / Bits>, 256> levels{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int k = 0; k < 8 / Bits; ++k)
      levels[byte][k] = static_cast<float>(byte >> k * Bits & ((1 << Bits) - 1)) - (Bits == 4 ? 8 : 1.5F);
  }
  return levels;
}();

/// It writes whole bytes' values.
template <int Bits>
void unpack(const std::uint8_t* bytes, Index count, float scale, float* values) {
  for (Index i = 0; i * (8 / Bits) < count; ++i)
    std::memcpy(values + i * (8 / Bits), &kLevels<Bits>[bytes[i]], 32 / Bits);
  for (Index i = 0; i < count; ++i) values[i] *= scale;
}

/// The code c stands for (c - 8) * scale, and the scale is a seventh of the largest magnitude.
float to_int4(std::span<const float> values, std::uint8_t* bytes) {
  constexpr float kRoundsToWhole = 0x1.8p23F;
  float largest = 0, zero_if_finite = 0;
  for (const float value : values) {
    largest = std::max(largest, std::abs(value));
    zero_if_finite += value * 0;
  }
  const float scale = largest / 7 + zero_if_finite;
  Codes codes{};
  std::fill_n(codes.begin(), values.size(), 8);
  for (std::size_t i = 0; scale > 0 && i < values.size(); ++i)
    codes[i] += std::clamp(static_cast<int>(values[i] / scale + kRoundsToWhole - kRoundsToWhole), -7, 7);
  pack<4>(codes, values.size(), bytes);
  return scale;
}

/// The code c stands for (c - 1.5) * scale, and the scale is the root mean square.
float to_int2(std::span<const float> values, std::uint8_t* bytes) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const auto scale = static_cast<float>(std::sqrt(squares / static_cast<double>(values.size())));
  Codes codes{};
  for (std::size_t i = 0; i < values.size(); ++i)
    codes[i] = int{values[i] >= -scale} + int{values[i] >= 0} + int{values[i] >= scale};
  pack<2>(codes, values.size(), bytes);
  return scale;
}

}  // namespace

UpdateCodec::UpdateCodec(ExchangeType type, const std::vector<Range>& tensors, Index trained_size,
                         std::span<const float> merged)
    : type_(type),
      trained_size_(trained_size),
      merged_(merged),
      residual_(is_quantized(type) ? trained_size : 0) {
  for (const Range tensor : tensors) {
    for (const Range range : tensor.blocks(kBlock)) {
      // Plain values keep their offsets in the shard, so that an update in float32 is a copy of the weights.
      const Index first = is_quantized(type) ? bytes_ : encoded_bytes(type, range.first);
      bytes_ = blocks_.emplace_back(Block{range, {first, encoded_bytes(type_at(range.first), range.count)}})
                   .bytes.end();
    }
  }
  if (!is_quantized(type)) bytes_ = encoded_bytes(type, std::ssize(merged));
}

ExchangeType UpdateCodec::type_at(Index first) const {
  return is_quantized(type_) && first >= trained_size_ ? ExchangeType::f32 : type_;
}

void UpdateCodec::encode(Index first, std::span<const float> own, std::uint8_t* update) const {
  auto block = std::ranges::lower_bound(blocks_, first, {}, [](const Block& one) { return one.range.first; });
  for (; block != blocks_.end() && block->range.first < first + std::ssize(own); ++block) {
    const auto [start, count] = block->range;
    const float* weights = &own[start - first];
    std::uint8_t* bytes = update + block->bytes.first;
    const ExchangeType type = type_at(start);
    if (type == ExchangeType::f32) {
      std::memcpy(bytes, weights, block->bytes.count);
      continue;
    }
    Values gradient;
    for (Index i = 0; i < count; ++i) gradient[i] = merged_[start + i] - weights[i];
    if (type == ExchangeType::bf16) {
      std::array<BFloat16, kBlock> rounded;
      std::copy_n(gradient.begin(), count, rounded.begin());
      std::memcpy(bytes, rounded.data(), block->bytes.count);
      continue;
    }
    for (Index i = 0; i < count; ++i) gradient[i] += residual_.data()[start + i];
    const float scale =
        (type == ExchangeType::int4 ? to_int4 : to_int2)(std::span(gradient).first(count), bytes + 4);
    std::memcpy(bytes, &scale, 4);
    heartbeat();
  }
}

void UpdateCodec::decode(Range range, const std::uint8_t* bytes, Values& gradient) const {
  const ExchangeType type = type_at(range.first);
  if (type == ExchangeType::f32) {
    std::memcpy(gradient.data(), bytes, 4 * range.count);
    for (Index i = 0; i < range.count; ++i) gradient[i] = merged_[range.first + i] - gradient[i];
  } else if (type == ExchangeType::bf16) {
    std::array<BFloat16, kBlock> rounded;
    std::memcpy(rounded.data(), bytes, 2 * range.count);
    std::copy_n(rounded.begin(), range.count, gradient.begin());
  } else {
    float scale = 0;
    std::memcpy(&scale, bytes, 4);
    (type == ExchangeType::int4 ? unpack<4> : unpack<2>)(bytes + 4, range.count, scale, gradient.data());
  }
}

void UpdateCodec::keep_residual(const float* sent, const std::uint8_t* update) const {
  for (const auto& [range, bytes] : blocks_) {
    if (range.first >= residual_.size()) return;
    Values gradient;
    decode(range, update + bytes.first, gradient);
    for (Index i = 0, at = range.first; i < range.count; ++i, ++at)
      residual_.data()[at] = merged_[at] - sent[at] + residual_.data()[at] - gradient[i];
  }
}

double UpdateCodec::squared_norm(std::span<const Block> blocks, const std::uint8_t* update) const {
  std::array<double, kBlock> squares{};
  for (const auto& [range, bytes] : blocks) {
    Values gradient;
    decode(range, update + (bytes.first - blocks.front().bytes.first), gradient);
    const double weight = range.first < trained_size_ ? 1 : 0;
    for (Index i = 0; i < range.count; ++i) squares[i] += weight * gradient[i] * gradient[i];
    heartbeat();
  }
  return std::accumulate(squares.begin(), squares.end(), 0.0);
}

void UpdateCodec::average(std::span<const Block> blocks, std::span<const std::uint8_t* const> updates,
                          std::span<const Index> rows,
                          const std::function<void(Index, std::span<const float>)>& take) const {
  const auto all_rows = static_cast<double>(std::reduce(rows.begin(), rows.end()));
  for (const auto& [range, bytes] : blocks) {
    Values mean{}, gradient;
    for (std::size_t team = 0; team < updates.size(); ++team) {
      decode(range, updates[team] + (bytes.first - blocks.front().bytes.first), gradient);
      const auto share = static_cast<float>(static_cast<double>(rows[team]) / all_rows);
      for (Index i = 0; i < range.count; ++i) mean[i] += share * gradient[i];
    }
    take(range.first, std::span(mean).first(range.count));
    heartbeat();
  }
}

}  // namespace codistill
