#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace codistill {

/// Reads the numbers of one file, which has either decimal points or decimal commas.
class NumberReader {
 public:
  /// Looks at a cell ahead of reading, so that "0,5" can tell what an earlier "1,234" means.
  void learn_from(std::string_view cell);
  /// For a file in which "1.234" is as ambiguous as "1,234", unless other cells tell.
  void treat_points_as_ambiguous() { points_are_ambiguous_ = true; }

  /// Nothing for text, and for a number that could be read in two ways.
  std::optional<double> read(std::string_view cell) {
    const double value = read_plain(cell);
    return std::isnan(value) ? read_any(cell) : value;
  }

  /// The quick way for most cells, and NaN for the others. Up to 15 digits and a power of ten are exact as
  /// doubles, so their quotient is correctly rounded.
  double read_plain(std::string_view cell) const {
    static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                        1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    static constexpr std::array kSigns{1.0,
                                       -1.0};  // Signs come at random, so a branch would be mispredicted.
    if (cell.empty() || cell.size() > 15) return NAN;
    const std::size_t minus = cell[0] == '-' ? 1 : 0;
    std::size_t at = minus;
    std::int64_t digits = 0;
    const auto add_digits = [&] {
      const std::size_t start = at;
      for (; at < cell.size() && cell[at] >= '0' && cell[at] <= '9'; ++at)
        digits = 10 * digits + (cell[at] - '0');
      return at - start;
    };
    if (add_digits() == 0) return NAN;
    if (at == cell.size()) return static_cast<double>(digits) * kSigns[minus];
    if (mark_ == 0 || cell[at++] != mark_) return NAN;
    const std::size_t decimals = add_digits();
    if (decimals == 0 || at < cell.size()) return NAN;
    return static_cast<double>(digits) * kSigns[minus] / kPowers[decimals];
  }

  /// Why read() refused a cell that is_number() accepts.
  std::string objection_to(std::string_view cell) const;

 private:
  std::optional<double> read_any(std::string_view cell);

  char mark_ = 0;  ///< Until a cell shows it.
  bool groups_digits_ = false;
  bool points_are_ambiguous_ = false;
};

/// With either decimal mark.
bool is_number(std::string_view cell);
/// 1 and 0 for "true" and "false" in any letter case.
std::optional<double> truth_value(std::string_view cell);
/// "NA", "nan", "#DIV/0!" and the like, or nothing at all.
bool means_missing(std::string_view cell);

}  // namespace codistill
