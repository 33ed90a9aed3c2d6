#include "codistill/data/preprocessing.hpp"

#include <cmath>
#include <functional>
#include <set>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/sampler.hpp"
#include "codistill/data/spellings.hpp"

namespace codistill {
namespace {

Index rows_in_a_piece(Index width) { return divide_up(1 << 16, width); }

/// Empty for a missing value.
std::string category_of(Table& table, Index row, Index column, float value) {
  if (std::isnan(value)) return "";
  const auto own = table.categories.find(column);
  if (own == table.categories.end() || own->second.empty()) {
    if (std::abs(value) < 0x1p24) return category_name(value);
    throw bad_input("{}, {} holds about {}, which is too large for a category in float32. Store it as text.",
                    table.source_of(row, false), table.describe_feature(column), value);
  }
  if (value >= 0 && value < static_cast<float>(own->second.size()))
    return own->second[static_cast<std::size_t>(value)];
  throw bad_input("{}, {} holds {}, but has only {} categories.", table.source_of(row, false),
                  table.describe_feature(column), value, own->second.size());
}

class EncodedTable final : public TableView {
 public:
  EncodedTable(std::shared_ptr<Table> table, FeatureEncoding encoding)
      : TableView(std::move(table)), encoding_(std::move(encoding)), features_(encoding_.features()) {
    if (width != encoding_.width)
      throw bad_input("{} has {} in each row, but the training data has {}.", features_source,
                      counted(width, "column"), encoding_.width);
    for (const auto& [column, names] : categories) {
      if (names.empty() || encoding_.categories.contains(column)) continue;
      throw bad_input("{} of {} holds text such as {}, but the training data has numbers there.",
                      describe_feature(column), features_source, excerpt(names.front()));
    }
    inner_->imputes = !encoding_.means.empty();
    static_cast<Schema&>(*this) = encoding_.encoded(*this);
  }

  void read_features(Range wanted, Destination to) override {
    std::holds_alternative<float*>(to) ? encode(wanted, std::get<float*>(to))
                                       : encode(wanted, std::get<double*>(to));
  }

  void warn_of_new_categories() {
    std::vector<Index> of_numbers;
    for (const auto& [column, names] : encoding_.categories) {
      if (inner_->imputes || !inner_->categories.contains(column) || inner_->categories[column].empty())
        of_numbers.push_back(column);
    }
    Categories found = inner_->categories;
    if (!of_numbers.empty())
      merge_categories(found, measure_columns(*inner_, RowSelection(rows), of_numbers).categories);
    std::vector<std::string> items;
    for (const auto& [column, known] : encoding_.categories) {
      std::vector<std::string> unknown;
      std::ranges::set_difference(found[column], known, std::back_inserter(unknown));
      if (!known.empty() && known.front().empty()) std::erase_if(unknown, may_mean_missing);
      for (std::string& name : unknown) name = name.empty() ? "a missing value" : excerpt(name);
      if (!unknown.empty())
        items.push_back(fmt::format("{} in {}", format_list(unknown, 3), inner_->describe_feature(column)));
    }
    if (!items.empty())
      warnings.emplace_back(
          fmt::format("{} has categories that the model does not know, which are encoded as all zeros: {}.",
                      features_source, format_list(items, 5)));
  }

 private:
  template <class T>
  void encode(Range wanted, T* out) {
    std::vector<T> values;
    for (const Range some : wanted.blocks(rows_in_a_piece(encoding_.width))) {
      values.resize(some.count * encoding_.width);
      inner_->read_features(some, values.data());
      if constexpr (std::is_same_v<T, float>) require_finite(std::span<const float>(values), some, *inner_);
      for (Index r = 0; r < some.count; ++r) {
        const T* row = &values[r * encoding_.width];
        for (std::size_t next = 0; next < features_.size();) {
          const FeatureEncoding::Feature& feature = features_[next];
          if (feature.kind != FeatureEncoding::Feature::category) {
            out[next++] = value_of(feature, row[feature.column]);
            continue;
          }
          const std::span one_hot(out + next, encoding_.categories.at(feature.column).size());
          std::ranges::fill(one_hot, 0);
          if (const float index = index_of_category(some.first + r, feature.column, row[feature.column]);
              index >= 0)
            one_hot[static_cast<std::size_t>(index)] = 1;
          next += one_hot.size();
        }
        out += features_.size();
      }
    }
  }

  template <class T>
  T value_of(const FeatureEncoding::Feature& feature, T value) const {
    if (feature.kind == FeatureEncoding::Feature::is_missing) return std::isnan(value) ? 1 : 0;
    return std::isnan(value) && inner_->imputes ? encoding_.means[feature.column] : value;
  }

  /// Among those of training, or -1.
  float index_of_category(Index row, Index column, float value) {
    const auto [entry, is_new] = indices_.try_emplace({column, std::isnan(value) ? INFINITY : value});
    if (!is_new) return entry->second;
    const std::vector<std::string>& known = encoding_.categories.at(column);
    std::string name = category_of(*inner_, row, column, value);
    if (may_mean_missing(name) && !std::ranges::binary_search(known, name)) name.clear();
    const auto found = std::ranges::lower_bound(known, name);
    return entry->second =
               found != known.end() && *found == name ? static_cast<float>(found - known.begin()) : -1;
  }

  FeatureEncoding encoding_;
  std::vector<FeatureEncoding::Feature> features_;
  std::map<std::pair<Index, float>, float> indices_;
};

}  // namespace

std::vector<FeatureEncoding::Feature> FeatureEncoding::features() const {
  std::vector<Feature> all;
  for (Index column = 0; column < width; ++column) {
    const auto own = categories.find(column);
    if (own == categories.end()) all.push_back({Feature::number, column});
    for (Index i = 0; own != categories.end() && i < std::ssize(own->second); ++i)
      all.push_back({Feature::category, column, i});
    if (std::ranges::binary_search(flagged, column)) all.push_back({Feature::is_missing, column});
  }
  return all;
}

Schema FeatureEncoding::encoded(Schema table) const {
  if (width == 0) return table;
  const std::vector<Feature> all = features();
  if (!categories.empty() || !flagged.empty()) table.nd_shape.clear();
  table.width = std::ssize(all);
  table.holds_bytes = table.imputes = false;
  table.categories.clear();
  table.columns.clear();
  for (std::size_t i = 0; i < all.size() && !columns.empty(); ++i) {
    std::string& name = table.columns.emplace_back(columns[all[i].column]);
    if (all[i].kind == Feature::number) continue;
    const std::string value =
        all[i].kind == Feature::category ? categories.at(all[i].column)[all[i].category_number] : "";
    name += value.empty() ? " is missing" : "=" + value;
  }
  return table;
}

Schema FeatureEncoding::decoded(Schema model) const {
  if (width == 0) return model;
  if (model.width != width) model.nd_shape.clear();
  model.width = width;
  model.columns = columns;
  model.categories = categories;
  model.imputes = !means.empty();
  return model;
}

bool FeatureEncoding::is_valid() const {
  const auto is_column = [&](Index column) { return column >= 0 && column < width; };
  return width >= 0 && width <= limits::kRowValues && (columns.empty() || std::ssize(columns) == width) &&
         (means.empty() || std::ssize(means) == width) && std::ranges::is_sorted(flagged) &&
         std::ranges::all_of(flagged, is_column) && std::ranges::all_of(categories, [&](const auto& entry) {
           return is_column(entry.first) && std::ranges::is_sorted(entry.second);
         });
}

bool TargetScaling::is_valid() const {
  return offsets.size() == scales.size() && stride > 0 &&
         std::ranges::all_of(scales, [](double value) { return value > 0; });
}

std::shared_ptr<Table> encoded_table(std::shared_ptr<Table> table, const FeatureEncoding& encoding,
                                     bool warns) {
  const bool has_texts =
      std::ranges::any_of(table->categories, [](const auto& entry) { return !entry.second.empty(); });
  if (!encoding) table->imputes = false;
  if (!encoding && !has_texts) return table;
  // Without an encoding, it says which column holds the text.
  FeatureEncoding used = encoding ? encoding : FeatureEncoding{.width = table->width};
  const auto encoded = std::make_shared<EncodedTable>(std::move(table), std::move(used));
  if (warns) encoded->warn_of_new_categories();
  return encoded;
}

void ColumnStatistics::add(const ColumnStatistics& other) {
  sums.resize(other.sums.size());
  counts.resize(other.counts.size());
  std::ranges::transform(sums, other.sums, sums.begin(), std::plus());
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
  rows += other.rows;
  merge_categories(categories, other.categories);
}

ColumnStatistics measure_columns(Table& table, const RowSelection& rows,
                                 const std::vector<Index>& categorical, Index min_rows) {
  ColumnStatistics found{std::vector<double>(table.width),
                         std::vector<double>(table.width),
                         static_cast<double>(rows.size()),
                         {}};
  std::map<Index, std::map<float, Index>> seen;
  std::vector<Majority> majorities(min_rows > 1 ? table.width : 0);
  for (const Index column : categorical) found.categories[column];
  std::vector<float> values;
  for (const Range some : Range{0, table.rows}.blocks(rows_in_a_piece(table.width))) {
    values.resize(some.count * table.width);
    table.read_features(some, values.data());
    require_finite(std::span<const float>(values), some, table);
    for (Index r = 0; r < some.count; ++r) {
      if (!rows.contains(some.first + r)) continue;
      const float* row = &values[r * table.width];
      for (Index column = 0; column < table.width; ++column) {
        found.sums[column] += std::isnan(row[column]) ? 0 : row[column];
        found.counts[column] += std::isnan(row[column]) ? 0 : 1;
        if (min_rows > 1 && !std::isnan(row[column])) majorities[column].add(row[column]);
      }
      for (const Index column : categorical) {
        if (++seen[column][std::isnan(row[column]) ? INFINITY : row[column]] == min_rows)
          found.categories[column].push_back(category_of(table, some.first + r, column, row[column]));
        if (std::ssize(seen[column]) <= limits::kCategories) continue;
        throw bad_input("{} of {} has more than {} different values, which is the limit for categories.",
                        table.describe_feature(column), table.features_source,
                        format_count(limits::kCategories));
      }
    }
    heartbeat();
  }
  for (std::size_t column = 0; column < majorities.size(); ++column) {
    const double count = found.counts[column];
    if (majorities[column].leaves_few_of(count, min_rows))
      found.sums[column] = count * majorities[column].value;
    if (count < static_cast<double>(min_rows)) found.sums[column] = coarse(found.sums[column]);
  }
  return found;
}

}  // namespace codistill
