#pragma once

#include "codistill/compute/sample_layout.hpp"
#include "codistill/data/table.hpp"

// From the shape of a data set's samples, and --input-shape and --layout, to what their axes mean.
namespace codistill {

/// Whether one shape comes from the other by splitting axes, which keeps the meaning of those that remain.
/// [3, 32, 32] and [32, 32, 3] have as many values, but one is a transpose of the other.
bool is_split_of(const Shape& a, const Shape& b);

/// Bad input if the options do not fit the table, or if its axes could mean several things.
SampleLayout find_layout(const TableInfo& table, const LayoutOptions& options);

/// Bad input unless the table's samples are flat, or differ from `layout` only in how their axes are split.
void require_layout(const TableInfo& table, const SampleLayout& layout);

/// A note for flat rows that are taken for signals, though they may well be square images.
std::optional<std::string> warning_about_layout(const TableInfo& table, const LayoutOptions& options);

/// The layout of values that lie on a spatial grid, flat or with channels. Nothing if they do not.
std::optional<SampleLayout> layout_on_grid(const Shape& shape, const Shape& grid, bool prefers_channels_last);

/// Bad input if --augment could move a sample by the whole of an axis.
void require_room_to_move(const AugmentOptions& augment, const SampleLayout& layout);

/// Refuses samples or labels that have as many values as those of `other`, but along other axes. They would
/// be flattened into another order.
void require_same_shapes(const TableInfo& table, const Schema& other, const std::string& other_name);

/// Also refuses another number of features or label columns. `name` is that of the table.
void require_alike(const TableInfo& table, const std::string& name, const Schema& other,
                   const std::string& other_name);

}  // namespace codistill
