#pragma once

#include <cstdint>

#include "codistill/compute/documents.hpp"
#include "codistill/core/tensor.hpp"

namespace codistill {

/// The class of an ignored label, of a position in a prompt, or of one beyond the end of a text. It has no
/// loss, and nor has a target that is NaN.
constexpr std::int32_t kNoTarget = -1;

/// Rows on the device, ready for a model. It has either classes or targets.
struct Batch {
  Index rows = 0;
  std::vector<ConstTypedSpan> inputs;  ///< In the order of the graph's.
  DeviceSpan<const std::int32_t> classes;
  ConstFloats targets;
  Index positions = 1;  ///< A row of text, or a labelled image, has a class, and a loss, at each of so many.
  /// Whether every second row is unlabelled. The classes or targets are then only those of the even rows.
  bool has_unlabelled = false;

  ConstFloats weights = {};        ///< Of the labelled rows in the training loss, unless all are 1.
  ConstFloats class_weights = {};  ///< Or, for each 0/1 target, the weight of a 1.
  Documents documents = {};        ///< If they are packed, each is one of the rows.
  KeyValueCache cache = {};        ///< Only in generation.

  Index position_count() const { return documents.are_packed() ? documents.tokens : rows * positions; }
};

/// out[r, c] = (table[rows[r], c] - offset[c]) / scale[c]. Without offsets and scales it only copies.
void gather_rows(DeviceSpan<const std::uint8_t> table, DeviceSpan<const Index> rows, Index width,
                 ConstFloats offset, ConstFloats scale, Floats out);
void gather_rows(ConstFloats table, DeviceSpan<const Index> rows, Index width, ConstFloats offset,
                 ConstFloats scale, Floats out);
void gather_classes(DeviceSpan<const std::int32_t> table, DeviceSpan<const Index> rows, Index width,
                    DeviceSpan<std::int32_t> out);

/// Copies [rows, width] of floats or tokens into every second row of `out`, from its row 0.
void spread_rows(ConstTypedSpan rows, Index width, TypedSpan out);

/// out[r, c] = rows[r, source[c]] * scale[c] + shift[c], for rows of `width` values.
void map_columns(ConstFloats rows, Index width, DeviceSpan<const Index> source, ConstFloats scale,
                 ConstFloats shift, Floats out);

namespace detail {
/// A CPU's faster form of gather_rows() for bytes that are normalised. Returns false where it has none.
bool try_gather_bytes(const std::uint8_t* table, DeviceSpan<const Index> rows, ConstFloats offsets,
                      ConstFloats scales, float* out);
}  // namespace detail

}  // namespace codistill
