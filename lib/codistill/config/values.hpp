#pragma once

#include <array>
#include <optional>

#include "codistill/config/option.hpp"
#include "codistill/core/index.hpp"

// One function for each type of value that an option can have. Each binds to the variable that it is given.
namespace codistill::values {

/// Far above any use, and low enough that the product of two counts cannot overflow.
constexpr Index kLargestCount = 2'000'000'000;

struct Interval {
  double least;
  double below;
  const char* description;
};
constexpr Interval kNotNegative{0, 1e38, "a number that is not negative"};
constexpr Interval kPositive{1e-15, 1e15, "a number above 0"};
constexpr Interval kFraction{0, 1, "a number from 0 to below 1"};

/// Every so many steps, every so many seconds, or, with neither, each epoch.
struct Cadence {
  Index steps = 0;
  double seconds = 0;
};

/// T is Index or std::optional<Index>. It may be written as 1e4 or 100.0 too.
template <class T>
OptionValue integer(T& variable, const char* placeholder, Index least, Index most = kLargestCount);
OptionValue real(double& variable, const char* placeholder, Interval interval);
OptionValue real(std::optional<double>& variable, const char* placeholder, Interval interval);
OptionValue flag(bool& variable);
OptionValue text(std::string& variable, const char* placeholder);
/// Expands a leading ~. A config file stores it as an absolute path, unless it is given another form.
OptionValue path(std::string& variable, const char* placeholder);
OptionValue paths(std::vector<std::string>& variable);
/// Names with commas between them. Each time that the option is given adds some.
OptionValue names(std::string& variable, const char* placeholder);
/// Seconds. T is double or std::optional<double>.
template <class T>
OptionValue duration(T& variable, double least);
OptionValue bytes(std::optional<double>& variable);
OptionValue cadence(Cadence& variable, bool may_be_time);
/// Whole numbers above 0, with commas between them. Widths may also be "none".
OptionValue extents(Shape& variable, const char* placeholder, const char* example);
OptionValue widths(Shape& variable);
OptionValue two_fractions(std::array<double, 2>& variable, const char* placeholder);

/// The items of a list with commas, without the spaces around them.
std::vector<std::string> items_of(const std::string& text);

/// One of the names, in any letter case. The functions set and get its index among them.
OptionValue choice(const std::vector<std::string>& names, const std::function<void(int)>& set,
                   const std::function<std::optional<int>()>& get);

/// For an enumeration, or an optional one. The names are in its order.
template <class T>
OptionValue choice(T& variable, const std::vector<std::string>& names) {
  using Enum = typename decltype(std::optional(variable))::value_type;
  const auto get = [&variable] {
    const std::optional<Enum> value = variable;
    return value ? std::optional(static_cast<int>(*value)) : std::nullopt;
  };
  return choice(
      names, [&variable](int index) { variable = static_cast<Enum>(index); }, get);
}

}  // namespace codistill::values
