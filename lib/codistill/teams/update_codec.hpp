#pragma once

#include "codistill/core/pinned_buffer.hpp"
#include "codistill/teams/peers.hpp"

namespace codistill {

/// A team's update as it travels. Its outer gradient is the last merge's weights less its own. In float32 the
/// weights travel, which saves a copy. In any other type the gradient does, since it keeps far more of a
/// round's progress than rounded weights would.
///
/// int4 and int2 use error feedback, as in Karimireddy et al., "Error Feedback Fixes SignSGD" (2019): what
/// rounding has lost is added to the next update. Each of their blocks is a float32 scale, and then the
/// codes, from the low bits of a byte to the high ones. Running statistics stay float32 weights.
///
/// The arithmetic is on the host, and element by element, so it gives the same bits on any machine and for
/// any number of ranks.
class UpdateCodec {
 public:
  static constexpr Index kBlock = 256;
  using Values = std::array<float, kBlock>;
  struct Block {
    Range range;  ///< In the shard.
    Range bytes;  ///< In the update.
  };

  /// `tensors` are their parts in a shard that has `merged`. Those from `trained_size` on are running
  /// statistics. For int4 and int2, each part must begin at a multiple of kBlock in its tensor.
  UpdateCodec(ExchangeType type, const std::vector<Range>& tensors, Index trained_size,
              std::span<const float> merged);

  Index bytes() const { return bytes_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  /// The type of the block that begins at this element.
  ExchangeType type_at(Index first) const;
  /// [trained size], or empty without error feedback.
  const PinnedBuffer<float>& residual() const { return residual_; }

  /// Encodes the blocks that begin within `own`, which has the team's weights from `first` on.
  void encode(Index first, std::span<const float> own, std::uint8_t* update) const;
  /// Once the team's `update`, which was made of the weights `sent`, is to be merged.
  void keep_residual(const float* sent, const std::uint8_t* update) const;

  // In these two, an update points to the bytes of the first of `blocks`.
  /// Of the outer gradient. Running statistics count only if they are not finite.
  double squared_norm(std::span<const Block> blocks, const std::uint8_t* update) const;
  /// Calls take(first, gradient) for each block, with the mean of the updates by their rows, added in order.
  void average(std::span<const Block> blocks, std::span<const std::uint8_t* const> updates,
               std::span<const Index> rows,
               const std::function<void(Index, std::span<const float>)>& take) const;

 private:
  void decode(Range range, const std::uint8_t* bytes, Values& gradient) const;

  ExchangeType type_;
  Index trained_size_, bytes_ = 0;
  std::span<const float> merged_;
  std::vector<Block> blocks_;
  PinnedBuffer<float> residual_;
};

}  // namespace codistill
