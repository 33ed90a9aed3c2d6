#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/options/option_table.hpp"
#include "codistill/train/options/options.hpp"

// One maker for each kind of value that an option can have.
namespace codistill::codecs {

using Form = OptionCodec::Form;
using Texts = std::vector<std::string>;

/// Far above any use, and low enough that products of two counts cannot overflow.
constexpr Index kLargestCount = 2'000'000'000;

template <class T, class Format>
Texts shown(const T& value, Format format) {
  return {format(value)};
}
template <class T, class Format>
Texts shown(const std::optional<T>& value, Format format) {
  return value ? shown(*value, format) : Texts{};
}

template <class T, class Parse, class Format>
OptionCodec codec(T TrainOptions::*member, Form form, std::string value_name, Parse parse, Format format) {
  return {form, std::move(value_name),
          [=](TrainOptions& o, const std::string& text) { o.*member = parse(text); },
          [=](const TrainOptions& o) {
            Texts texts = shown(o.*member, format);
            std::erase(texts, "");
            return texts;
          }};
}

/// Whole numbers may be written as 1e4 or 100.0 too.
inline std::optional<Index> parse_whole(const std::string& text) {
  if (const auto whole = parse_number<Index>(text)) return whole;
  const auto real = parse_number<double>(text);
  if (real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) return static_cast<Index>(*real);
  return std::nullopt;
}

template <class T>
OptionCodec whole(T TrainOptions::*member, std::string value_name, Index least, Index most = kLargestCount) {
  const auto parse = [=](const std::string& text) {
    const auto value = parse_whole(text);
    if (value && *value >= least && *value <= most) return *value;
    throw std::invalid_argument(fmt::format("a whole number from {} to {}", least, format_count(most)));
  };
  return codec(member, Form::number, std::move(value_name), parse,
               [](Index value) { return std::to_string(value); });
}

struct Interval {
  double least;
  double below;
  const char* words;
};
constexpr Interval kNotNegative{0, 1e38, "a number that is not negative"};
constexpr Interval kPositive{1e-15, 1e15, "a number above 0"};
constexpr Interval kFraction{0, 1, "a number from 0 to below 1"};

inline OptionCodec real(double TrainOptions::*member, std::string value_name, Interval interval) {
  const auto parse = [=](const std::string& text) {
    const auto value = parse_number<double>(text);
    if (!value || !(*value >= interval.least && *value < interval.below)) {
      throw std::invalid_argument(interval.words);
    }
    // A denormal number or -0 would come back from a checkpoint's config as 0, and look like a change.
    return std::isnormal(*value) ? *value : 0.0;
  };
  return codec(member, Form::number, std::move(value_name), parse,
               [](double value) { return fmt::format("{}", value); });
}

/// The names are in the order of the enumeration.
template <class T>
OptionCodec choice(T TrainOptions::*member, const Texts& names) {
  using Enum = typename decltype(std::optional(T()))::value_type;  // Whether or not T is an optional already.
  const auto parse = [=](const std::string& text) {
    const auto found = std::find(names.begin(), names.end(), lower_case(text));
    if (found == names.end()) throw std::invalid_argument(fmt::format("one of {}", fmt::join(names, ", ")));
    return static_cast<Enum>(found - names.begin());
  };
  return codec(member, Form::text, fmt::format("{}", fmt::join(names, "|")), parse,
               [=](Enum value) { return names.at(static_cast<std::size_t>(value)); });
}

inline OptionCodec flag(bool TrainOptions::*member) {
  const auto parse = [](const std::string& text) {
    if (text != "true" && text != "false") throw std::invalid_argument("true or false");
    return text == "true";
  };
  return codec(member, Form::flag, "", parse,
               [](bool value) { return std::string(value ? "true" : "false"); });
}

inline std::string not_empty(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("a name that is not empty");
  return text;
}

/// No shell has expanded the ~ of a config file or of --out=~/run, and nobody wants a folder of that name.
inline std::string expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return not_empty(path);
  const auto home = environment("HOME");
  if (!home) throw std::invalid_argument("a path without ~, because HOME is not set");
  return *home + path.substr(1);
}

inline OptionCodec text(std::string TrainOptions::*member, std::string value_name, Form form = Form::text) {
  return codec(member, form, std::move(value_name), form == Form::path ? expand_home : not_empty,
               [](const std::string& value) { return value; });
}

/// Names with commas between them. Each time that it is given adds some.
inline OptionCodec name_list(std::string TrainOptions::*member, std::string value_name) {
  OptionCodec adding = text(member, std::move(value_name));
  adding.read = [=](TrainOptions& o, const std::string& more) {
    o.*member += ((o.*member).empty() ? "" : ",") + not_empty(more);
  };
  adding.adds_up = true;
  return adding;
}

inline OptionCodec word_or_path(std::string TrainOptions::*member, std::string value_name) {
  return codec(member, Form::text, std::move(value_name), expand_home,
               [](const std::string& value) { return value; });
}

inline OptionCodec paths(Texts TrainOptions::*member) {
  return {Form::paths, "PATH",
          [=](TrainOptions& o, const std::string& path) { (o.*member).push_back(expand_home(path)); },
          [=](const TrainOptions& o) { return o.*member; }};
}

template <class T>
OptionCodec duration(T TrainOptions::*member, double least) {
  const auto parse = [=](const std::string& text) {
    const auto seconds = parse_duration(text);
    if (seconds && *seconds >= least && *seconds < kLargestCount) return *seconds;
    throw std::invalid_argument(fmt::format("a time of at least {}s, such as 90s, 10m or 2h", least));
  };
  return codec(member, Form::text, "TIME", parse, [](double seconds) { return fmt::format("{}s", seconds); });
}

inline OptionCodec size(std::optional<double> TrainOptions::*member) {
  const auto parse = [](const std::string& text) {
    const auto bytes = parse_bytes(text);
    if (bytes && *bytes >= 1000 && *bytes < 1e18) return std::round(*bytes);
    throw std::invalid_argument("a size of at least 1kB, such as 500MB or 16GB");
  };
  return codec(member, Form::text, "SIZE", parse, [](double bytes) {
    return std::fmod(bytes, 1e6) == 0 ? fmt::format("{:.0f}MB", bytes / 1e6) : fmt::format("{:.0f}B", bytes);
  });
}

inline OptionCodec cadence(Cadence TrainOptions::*member, bool may_be_time) {
  const auto parse = [=](const std::string& text) -> Cadence {
    if (text == "epoch") return {};
    if (const auto steps = parse_whole(text); steps && *steps > 0) return {*steps, 0};
    const auto seconds = may_be_time && !parse_number<double>(text) ? parse_duration(text) : std::nullopt;
    if (seconds >= 1e-3) return {0, *seconds};
    throw std::invalid_argument(
        fmt::format("a number of steps above 0,{} or epoch", may_be_time ? " a time such as 10m," : ""));
  };
  const auto format = [](Cadence every) -> std::string {
    if (every.seconds > 0) return fmt::format("{}s", every.seconds);
    return every.steps > 0 ? std::to_string(every.steps) : "epoch";
  };
  return codec(member, Form::text, may_be_time ? "STEPS|TIME" : "STEPS", parse, format);
}

inline OptionCodec widths(Shape TrainOptions::*member) {
  const auto parse = [](const std::string& text) {
    Shape values;
    if (lower_case(text) == "none") return values;
    for (std::string field : split(text, ',')) {
      field.erase(0, field.find_first_not_of(' '));
      field.erase(field.find_last_not_of(' ') + 1);
      values.push_back(parse_whole(field).value_or(0));
      if (values.back() < 1) throw std::invalid_argument("widths above 0 such as 256,128, or none");
    }
    return values;
  };
  return codec(member, Form::text, "WIDTHS", parse, [](const Shape& values) {
    return values.empty() ? "none" : fmt::format("{}", fmt::join(values, ","));
  });
}

}  // namespace codistill::codecs
