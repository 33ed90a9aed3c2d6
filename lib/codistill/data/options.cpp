#include "codistill/data/options.hpp"

#include <fmt/ranges.h>

#include <fmt/core.h>

#include <stdexcept>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/core/warning.hpp"
#include "codistill/data/formats/text_decoder.hpp"

namespace codistill {
namespace {

AugmentOptions parse_augment(const std::string& text) {
  AugmentOptions augment;
  if (lower_case(text) == "none") return augment;
  for (const std::string& item : values::items_of(lower_case(text))) {
    const bool moves = item.starts_with("shift=") || item.starts_with("roll=");
    const int distance = moves ? parse_number<int>(item.substr(item.find('=') + 1)).value_or(-1) : -1;
    if (item == "flip") {
      augment.flips = true;
    } else if (distance >= 0 && augment.shift == 0) {
      augment = {distance, distance > 0 && item.starts_with("roll"), augment.flips};
    } else {
      throw std::invalid_argument(
          "none, or a list of flip and of one of shift=N and roll=N, such as shift=2,flip");
    }
  }
  return augment;
}

std::string format_augment(const AugmentOptions& augment) {
  if (augment.shift == 0) return augment.flips ? "flip" : "none";
  return fmt::format("{}={}{}", augment.wraps ? "roll" : "shift", augment.shift,
                     augment.flips ? ",flip" : "");
}

}  // namespace

Options options_of(SourceOptions& o, bool of_run) {
  using namespace values;
  const auto usual = [&](const char* otherwise) { return of_run ? "the run's" : otherwise; };
  const auto list = [](std::string& items) {
    OptionValue value = text(items, "NAMES");
    value.is_list = true;
    return value;
  };
  OptionValue encoding = text(o.encoding, "NAME");
  encoding.read = [read = encoding.read](const std::string& name) {
    try {
      const TextDecoder decoder("", name);
    } catch (const Error&) {
      throw std::invalid_argument("a name that `iconv --list` shows, such as windows-1251");
    }
    read(name);
  };
  const std::vector<std::string> dtypes{"uint8", "uint16", "uint32", "int64"};
  OptionValue token_dtype = choice(dtypes, [&o, dtypes](int index) { o.token_dtype = dtypes[index]; }, {});
  token_dtype.show = [&o] {
    return o.token_dtype.empty() ? std::vector<std::string>() : std::vector{o.token_dtype};
  };
  return {
      {"features", Option::free, list(o.features),
       "The array that holds the inputs, or a list of arrays or columns", usual("a usual name such as x")},
      {"labels", Option::free, list(o.labels),
       "The array, column or file that holds the labels, or a list of arrays or columns",
       usual("a usual name such as y")},
      {"missing-targets", Option::free, choice(o.missing_targets, {"error", "skip"}),
       "Labels that are NaN or empty; skip leaves them out of the loss and the metrics", usual("error")},
      {"token-dtype", Option::free, token_dtype, "The type of the tokens in a raw file",
       usual("uint16 for a .bin file whose values fit that")},
      {"ignore", Option::free, names(o.ignore, "COLUMNS"), "Columns to leave out, separated by commas",
       usual("")},
      {"encoding", Option::free, encoding, "Encoding of text without a byte-order mark, such as windows-1251",
       usual("UTF-8")},
      accept_option(o.accept)};
}

Options training_set_options(SourceOptions& o) {
  using namespace values;
  return {{"categorical", Option::free, names(o.categorical, "COLUMNS"), "Columns to encode one-hot",
           "those without numbers"},
          {"missing", Option::free, choice(o.missing, {"error", "impute"}),
           "Missing features; impute fills in the training mean and adds a column that says so"},
          {"sample-weights", Option::free, text(o.sample_weights, "NAME"),
           "The column, array or file with each row's weight in the training loss"}};
}

Option ignore_index_option(std::optional<Index>& label, bool of_run) {
  constexpr Index kExactInFloats = 1 << 24;
  return {"ignore-index", Option::fixed, values::integer(label, "N", -kExactInFloats, kExactInFloats),
          "A class label that counts in neither the loss nor the metrics", of_run ? "the run's" : "-100"};
}

std::optional<TaskLoss> loss_named(const std::string& name) {
  const std::vector<std::string> names = loss_names();
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<TaskLoss>(found - names.begin()));
}

Option loss_option(std::string& loss) {
  const auto is_file = [](const std::string& text) { return lower_case(text).ends_with(".onnx"); };
  OptionValue value = values::path(loss, "cross_entropy|bce|mse|l1|huber|FILE.onnx");
  value.read = [=, read = value.read](const std::string& text) {
    if (!is_file(text) && !loss_named(lower_case(text)))
      throw std::invalid_argument(format_list(loss_names()) + ", or a FILE.onnx");
    read(is_file(text) ? text : lower_case(text));
  };
  value.is_word = std::not_fn(is_file);
  return {"loss", Option::fixed, value,
          "The loss, or your own as a graph from outputs and targets to each sample's", "that of the task"};
}

Option accept_option(std::string& accepted) {
  OptionValue value = values::names(accepted, "KINDS");
  value.read = [read = value.read](const std::string& text) {
    for (const std::string& item : values::items_of(lower_case(text))) {
      if (std::ranges::count(objection_names(), item) == 0)
        throw std::invalid_argument("among " + format_list(objection_names(), 99));
      read(item);
    }
  };
  return {"accept", Option::free, value,
          "Go on despite these objections to the input; each error names its kind"};
}

Option keep_columns_option(SourceOptions& o, const std::string& help) {
  return {"keep-columns", Option::free, values::names(o.keep_columns, "COLUMNS"), help};
}

Option class_weights_option(std::string& weights) {
  OptionValue value = values::text(weights, "balanced|W1,W2,...");
  value.is_list = true;
  value.read = [&weights](const std::string& text) {
    std::vector<double> numbers;
    for (const std::string& item : values::items_of(text))
      numbers.push_back(parse_number<double>(item).value_or(-1));
    const bool are_weights =
        std::ranges::all_of(numbers, [](double weight) { return weight >= 0 && weight < 1e30; }) &&
        std::ranges::max(numbers) > 0;
    if (!are_weights && lower_case(text) != "balanced")
      throw std::invalid_argument("balanced, or a weight for each class that is not negative, such as 1,4");
    weights = are_weights ? fmt::format("{}", fmt::join(numbers, ",")) : "balanced";
  };
  return {"class-weights", Option::fixed, value,
          "Each class's weight in the training loss, or that of each label's ones; balanced gives all the "
          "same total"};
}

Options options_of(LayoutOptions& o) {
  const std::vector<std::string> names = layout_names();
  const auto set = [&o, names](int index) { o.layout = names[index]; };
  const auto get = [&o, names]() -> std::optional<int> {
    if (o.layout.empty()) return std::nullopt;
    return std::ranges::find(names, o.layout) - names.begin();
  };
  OptionValue layout = values::choice(names, set, get);
  layout.placeholder = "AXES";
  return {{"layout", Option::fixed, layout,
           "The axes of a sample, for convolutions and --augment: L, CL, LC, HW, CHW, HWC, DHW, CDHW or DHWC",
           "found from the shape"},
          {"input-shape", Option::fixed, values::extents(o.input_shape, "SHAPE", "28,28"),
           "Reshape each flat row to this shape, such as 28,28", "the data's"}};
}

Option augment_option(AugmentOptions& augment) {
  const OptionValue value{.form = OptionValue::Form::text,
                          .placeholder = "LIST",
                          .read = [&augment](const std::string& text) { augment = parse_augment(text); },
                          .show = [&augment] { return std::vector{format_augment(augment)}; },
                          .is_list = true};
  return {"augment", Option::fixed, value,
          "Change training samples at random: shift=N or roll=N moves them by up to N "
          "along each axis, and flip mirrors half of them"};
}

}  // namespace codistill
