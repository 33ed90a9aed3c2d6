#include "codistill/config/values.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill::values {
namespace {

using Form = OptionValue::Form;
using Texts = std::vector<std::string>;

template <class T, class Parse, class Format>
OptionValue bound(T& variable, Form form, const char* placeholder, Parse parse, Format format) {
  return {form, placeholder, [&variable, parse](const std::string& text) { variable = parse(text); },
          [&variable, format] {
            const std::optional value = variable;  // Whether or not T is an optional already.
            const std::string text = value ? format(*value) : "";
            return text.empty() ? Texts() : Texts{text};
          }};
}

constexpr auto kAsItIs = [](const auto& value) { return fmt::format("{}", value); };

std::optional<Index> parse_integer(const std::string& text) {
  if (const auto whole = parse_number<Index>(text)) return whole;
  const auto real = parse_number<double>(text);
  if (real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) return static_cast<Index>(*real);
  return std::nullopt;
}

Shape parse_extents(const std::string& text, const std::string& expected) {
  Shape shape;
  for (const std::string& item : items_of(text)) shape.push_back(parse_integer(item).value_or(0));
  if (shape.empty() || std::ranges::min(shape) < 1) throw std::invalid_argument(expected);
  return shape;
}

constexpr auto kWithCommas = [](const auto& values) { return fmt::format("{}", fmt::join(values, ",")); };

OptionValue as_list(OptionValue value) {
  value.is_list = true;
  return value;
}

std::string not_empty(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("a name that is not empty");
  return text;
}

/// No shell has expanded the ~ of a config file or of --out=~/run, and nobody wants a folder of that name.
std::string expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return not_empty(path);
  const auto home = environment("HOME");
  if (!home) throw std::invalid_argument("a path without ~, because HOME is not set");
  return *home + path.substr(1);
}

}  // namespace

template <class T>
OptionValue integer(T& variable, const char* placeholder, Index least, Index most) {
  const auto parse = [=](const std::string& text) {
    const auto value = parse_integer(text);
    if (value && *value >= least && *value <= most) return *value;
    throw std::invalid_argument(fmt::format("a whole number from {} to {}", least, format_count(most)));
  };
  return bound(variable, Form::number, placeholder, parse, kAsItIs);
}
template OptionValue integer(Index&, const char*, Index, Index);
template OptionValue integer(std::optional<Index>&, const char*, Index, Index);

OptionValue real(double& variable, const char* placeholder, Interval interval) {
  const auto parse = [=](const std::string& text) {
    const auto value = parse_number<double>(text);
    if (!value || !(*value >= interval.least && *value < interval.below))
      throw std::invalid_argument(interval.description);
    // A denormal number or -0 would come back from a checkpoint's config as 0, and look like a change.
    return std::isnormal(*value) ? *value : 0.0;
  };
  return bound(variable, Form::number, placeholder, parse, kAsItIs);
}

OptionValue real(std::optional<double>& variable, const char* placeholder, Interval interval) {
  const auto read = [&variable, interval](const std::string& text) {
    double number = 0;
    real(number, "", interval).read(text);
    variable = number;
  };
  const auto show = [&variable, interval] {
    return variable ? real(*variable, "", interval).show() : Texts();
  };
  return {Form::number, placeholder, read, show};
}

OptionValue flag(bool& variable) {
  const auto parse = [](const std::string& text) {
    if (text != "true" && text != "false") throw std::invalid_argument("true or false");
    return text == "true";
  };
  return bound(variable, Form::flag, "", parse, kAsItIs);
}

OptionValue text(std::string& variable, const char* placeholder) {
  return bound(variable, Form::text, placeholder, not_empty, kAsItIs);
}

OptionValue path(std::string& variable, const char* placeholder) {
  return bound(variable, Form::path, placeholder, expand_home, kAsItIs);
}

OptionValue paths(Texts& variable) {
  return {Form::path, "PATH", [&variable](const std::string& more) { variable.push_back(expand_home(more)); },
          [&variable] { return variable; }, [&variable] { variable.clear(); }};
}

OptionValue names(std::string& variable, const char* placeholder) {
  OptionValue value = text(variable, placeholder);
  value.read = [&variable](const std::string& more) {
    variable += (variable.empty() ? "" : ",") + not_empty(more);
  };
  value.clear = [&variable] { variable.clear(); };
  return value;
}

template <class T>
OptionValue duration(T& variable, double least) {
  const auto parse = [=](const std::string& text) {
    const auto seconds = parse_duration(text);
    if (seconds && *seconds >= least && *seconds < kLargestCount) return *seconds;
    throw std::invalid_argument(fmt::format("a time of at least {}s, such as 90s, 10m or 2h", least));
  };
  return bound(variable, Form::text, "TIME", parse,
               [](double seconds) { return fmt::format("{}s", seconds); });
}
template OptionValue duration(double&, double);
template OptionValue duration(std::optional<double>&, double);

OptionValue bytes(std::optional<double>& variable) {
  const auto parse = [](const std::string& text) {
    const auto count = parse_bytes(text);
    if (count && *count >= 1000 && *count < 1e18) return std::round(*count);
    throw std::invalid_argument("a size of at least 1kB, such as 500MB or 16GB");
  };
  return bound(variable, Form::text, "SIZE", parse, [](double count) {
    return std::fmod(count, 1e6) == 0 ? fmt::format("{:.0f}MB", count / 1e6) : fmt::format("{:.0f}B", count);
  });
}

OptionValue cadence(Cadence& variable, bool may_be_time) {
  const auto parse = [=](const std::string& text) -> Cadence {
    if (text == "epoch") return {};
    if (const auto steps = parse_integer(text); steps && *steps > 0) return {*steps, 0};
    const auto seconds = may_be_time && !parse_number<double>(text) ? parse_duration(text) : std::nullopt;
    if (seconds >= 1e-3) return {0, *seconds};
    throw std::invalid_argument(
        fmt::format("a number of steps above 0,{} or epoch", may_be_time ? " a time such as 10m," : ""));
  };
  return bound(variable, Form::text, may_be_time ? "STEPS|TIME" : "STEPS", parse, [](Cadence every) {
    if (every.seconds > 0) return fmt::format("{}s", every.seconds);
    return every.steps > 0 ? std::to_string(every.steps) : "epoch";
  });
}

Texts items_of(const std::string& text) {
  Texts items = split(text, ',');
  for (std::string& item : items) {
    item.erase(0, item.find_first_not_of(' '));
    item.erase(item.find_last_not_of(' ') + 1);
  }
  return items;
}

OptionValue extents(Shape& variable, const char* placeholder, const char* example) {
  const auto parse = [=](const std::string& text) {
    return parse_extents(text, fmt::format("whole numbers above 0, such as {}", example));
  };
  return as_list(bound(variable, Form::text, placeholder, parse, kWithCommas));
}

OptionValue widths(Shape& variable) {
  const auto parse = [](const std::string& text) {
    return lower_case(text) == "none" ? Shape()
                                      : parse_extents(text, "widths above 0 such as 256,128, or none");
  };
  return as_list(bound(variable, Form::text, "WIDTHS", parse,
                       [](const Shape& shape) { return shape.empty() ? "none" : kWithCommas(shape); }));
}

OptionValue two_fractions(std::array<double, 2>& variable, const char* placeholder) {
  const auto parse = [](const std::string& text) {
    const Texts items = items_of(text);
    std::array<double, 2> both{};
    for (std::size_t i = 0; i < 2; ++i) {
      both[i] = items.size() == 2 ? parse_number<double>(items[i]).value_or(-1) : -1;
      if (!(both[i] >= 0 && both[i] < 1))
        throw std::invalid_argument("two numbers from 0 to below 1, such as 0.9,0.95");
      if (!std::isnormal(both[i])) both[i] = 0;
    }
    return both;
  };
  return as_list(bound(variable, Form::text, placeholder, parse, kWithCommas));
}

OptionValue choice(const Texts& names, const std::function<void(int)>& set,
                   const std::function<std::optional<int>()>& get) {
  const auto read = [=](const std::string& text) {
    const auto found = std::ranges::find(names, lower_case(text), lower_case);
    if (found == names.end()) throw std::invalid_argument(fmt::format("one of {}", fmt::join(names, ", ")));
    set(static_cast<int>(found - names.begin()));
  };
  return {Form::text, fmt::format("{}", fmt::join(names, "|")), read,
          [=] { return get() ? Texts{names.at(*get())} : Texts(); }};
}

}  // namespace codistill::values
