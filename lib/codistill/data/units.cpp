#include "codistill/data/units.hpp"

#include <array>
#include <ctime>
#include <functional>
#include <set>
#include <span>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

struct TimeStep {
  const char *name, *in_numpy;
  double seconds;
};
constexpr std::array<TimeStep, 7> kTimeSteps{{{"nanoseconds", "ns", 1e-9},
                                              {"microseconds", "us", 1e-6},
                                              {"milliseconds", "ms", 1e-3},
                                              {"seconds", "s", 1},
                                              {"minutes", "m", 60},
                                              {"hours", "h", 3600},
                                              {"days", "D", 86400}}};

struct TimeUnit {
  double seconds;
  std::optional<double> origin;  ///< Of a date, in seconds since 1970.
};

/// "2020-1-31", perhaps with a time of day, and perhaps with a zone.
std::optional<double> parse_origin(std::string text) {
  if (text.ends_with(" utc")) text.resize(text.size() - 4);
  std::ranges::replace(text, 't', ' ');
  for (const char* format : {"%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    std::tm time{};
    const char* rest = strptime(text.c_str(), format, &time);
    if (rest == nullptr) continue;
    char* after_fraction = const_cast<char*>(rest);
    const double fraction = *rest == '.' ? std::strtod(rest, &after_fraction) : 0;
    std::tm zone{};
    const std::string suffix = after_fraction;
    if (!suffix.empty() && suffix != "z") {
      const char* end = strptime(suffix.c_str(), "%z", &zone);
      if (end == nullptr || *end != '\0') return std::nullopt;
    }
    return static_cast<double>(timegm(&time) - zone.tm_gmtoff) + fraction;
  }
  return std::nullopt;
}

std::optional<TimeUnit> parse_time_unit(const std::string& unit) {
  constexpr std::string_view kSince = " since ";
  const std::string text = lower_case(unit);
  const std::size_t since = text.find(kSince);
  const std::string name = text.substr(0, since);
  const auto* step = std::ranges::find_if(
      kTimeSteps, [&](const TimeStep& one) { return one.name == name || one.name == name + "s"; });
  if (step == kTimeSteps.end()) return std::nullopt;
  if (since == std::string::npos) return TimeUnit{step->seconds, std::nullopt};
  const std::optional<double> origin = parse_origin(text.substr(since + kSince.size()));
  return origin ? std::optional(TimeUnit{step->seconds, origin}) : std::nullopt;
}

/// One of the spellings that NetCDF's conventions allow for the commonest units: "m/s" is "m s-1".
std::string plain_unit(const std::string& unit) {
  static const std::map<std::string, std::string> kSymbols{{"celsius", "degc"},   {"deg_c", "degc"},
                                                           {"degree_c", "degc"},  {"degree_celsius", "degc"},
                                                           {"degrees_c", "degc"}, {"degrees_celsius", "degc"},
                                                           {"degk", "k"},         {"kelvin", "k"},
                                                           {"meter", "m"},        {"meters", "m"},
                                                           {"metre", "m"},        {"metres", "m"},
                                                           {"pascal", "pa"},      {"percent", "%"}};
  std::string plain;
  for (int part = 0; std::string factors : split(lower_case(unit), '/')) {
    std::erase_if(factors, [](char letter) { return letter == '*' || letter == '^'; });
    for (const std::string& factor : split(factors, ' ')) {
      if (factor.empty()) continue;
      const std::string name = factor.substr(0, factor.find_first_of("-0123456789")),
                        power = factor.substr(name.size());
      plain += (kSymbols.contains(name) ? kSymbols.at(name) : name) +
               (part == 0 ? power : "-" + (power.empty() ? "1" : power)) + " ";
    }
    ++part;
  }
  return plain;
}

bool differ(const std::string& a, const std::string& b) {
  return !a.empty() && !b.empty() && plain_unit(a) != plain_unit(b);
}

/// value * factor + offset, for some columns.
struct Conversion {
  Range columns;
  double factor, offset;
};

std::vector<Conversion> conversions(const Units& from, const Units& to, Index width,
                                    const std::function<std::string(Index)>& describe) {
  std::set<Index> starts{width};
  for (const Units* units : {&from, &to}) {
    for (const auto& [column, unit] : *units) starts.insert(std::clamp<Index>(column, 0, width));
  }
  std::vector<Conversion> found;
  for (auto start = starts.begin(); *start < width; ++start) {
    const std::string own = unit_of(from, *start), wanted = unit_of(to, *start);
    if (!differ(own, wanted)) continue;
    const std::optional<TimeUnit> a = parse_time_unit(own), b = parse_time_unit(wanted);
    if (!a || !b || a->origin.has_value() != b->origin.has_value()) {
      throw bad_input(
          "{} is in {}, but the training data's is in {}. Save both in one unit, and spell it alike.",
          describe(*start), excerpt(own), excerpt(wanted));
    }
    found.push_back({{*start, *std::next(start) - *start},
                     a->seconds / b->seconds,
                     (a->origin.value_or(0) - b->origin.value_or(0)) / b->seconds});
  }
  return found;
}

void convert(const std::vector<Conversion>& all, double* values, Index rows, Index width) {
  for (const auto& [columns, factor, offset] : all) {
    for (Index row = 0; row < rows; ++row) {
      for (double& value : std::span(values + row * width + columns.first, columns.count))
        value = value * factor + offset;
    }
  }
}

class ConvertedTable final : public TableView {
 public:
  ConvertedTable(std::unique_ptr<Table> table, const Schema& wanted, std::vector<Conversion> of_features,
                 std::vector<Conversion> of_labels)
      : TableView(std::move(table)), of_features_(std::move(of_features)), of_labels_(std::move(of_labels)) {
    units = wanted.units;
    label_units = wanted.label_units;
    holds_bytes = holds_bytes && of_features_.empty();
  }

  // By way of doubles: in float32, a date has lost its seconds before its origin is taken off.
  void read_features(Range wanted, Destination to) override {
    if (of_features_.empty()) return inner_->read_features(wanted, to);
    std::vector<double> values;
    for (const Range some : wanted.blocks(divide_up(1 << 18, width))) {
      values.resize(some.count * width);
      inner_->read_features(some, values.data());
      convert(of_features_, values.data(), some.count, width);
      std::visit([&](auto* out) { std::ranges::copy(values, out); },
                 advanced(to, (some.first - wanted.first) * width));
    }
  }

  void read_labels(Range wanted, double* to) override {
    inner_->read_labels(wanted, to);
    convert(of_labels_, to, wanted.count, label_width);
  }

 private:
  std::vector<Conversion> of_features_, of_labels_;
};

}  // namespace

std::string unit_of(const Units& units, Index column) {
  const auto next = units.upper_bound(column);
  return next == units.begin() ? "" : std::prev(next)->second;
}

void set_unit(Units& units, Index column, const std::string& unit) {
  if (unit_of(units, column) != unit) units[column] = unit;
}

std::string unit_of_numpy_type(const std::string& type) {
  const bool is_date = type.starts_with("datetime64");
  if (!is_date && !type.starts_with("timedelta64")) return "";
  // pandas before version 2 names no unit, and has only nanoseconds.
  const std::size_t start = type.find('[');
  const std::string letters =
      start == std::string::npos ? "ns" : type.substr(start + 1, type.find_first_of(",]") - start - 1);
  const auto* step = std::ranges::find(kTimeSteps, letters, &TimeStep::in_numpy);
  return step == kTimeSteps.end() ? type : step->name + std::string(is_date ? " since 1970-01-01" : "");
}

std::unique_ptr<Table> in_units_of(std::unique_ptr<Table> table, const Schema& wanted) {
  if (table->width != wanted.width) return table;  // That has a message of its own.
  auto of_features = conversions(table->units, wanted.units, table->width, [&](Index column) {
    return (table->columns.empty() ? "" : table->describe_feature(column) + " of ") + table->features_source;
  });
  auto of_labels = conversions(table->label_units, wanted.label_units, table->label_width,
                               [&](Index) { return table->labels_source; });
  if (of_features.empty() && of_labels.empty()) return table;
  return std::make_unique<ConvertedTable>(std::move(table), wanted, std::move(of_features),
                                          std::move(of_labels));
}

void require_same_units(const Schema& first, const Schema& second, const std::string& first_name,
                        const std::string& second_name) {
  const auto require = [&](const std::string& what, const std::string& a, const std::string& b) {
    if (!differ(a, b)) return;
    throw bad_input("{} has {} in {}, but {} in {}. Save both in one unit.", first_name, what, excerpt(a),
                    second_name, excerpt(b));
  };
  require("its labels", unit_of(first.label_units, 0), unit_of(second.label_units, 0));
  if (first.units.empty() || second.units.empty()) return;
  std::map<std::string_view, Index> by_name;
  for (const std::string& name : second.columns) by_name.emplace(name, by_name.size());
  for (Index column = 0; column < first.width; ++column) {
    const bool is_named = column < std::ssize(first.columns) && !by_name.empty();
    if (is_named && !by_name.contains(first.columns[column])) continue;
    require(first.describe_feature(column), unit_of(first.units, column),
            unit_of(second.units, is_named ? by_name.at(first.columns[column]) : column));
  }
}

}  // namespace codistill
