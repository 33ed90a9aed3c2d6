#pragma once

#include <functional>
#include <unordered_map>

#include "codistill/data/table.hpp"

namespace codistill {

/// The same for a number in any format of file: "3", "0.5".
std::string category_name(double number);

/// Numbers the different texts of a column in the order in which they come.
class CategoryCollector {
 public:
  /// `is_named` is false where only its content makes the column categorical.
  CategoryCollector(std::string source, bool is_named) : source_(std::move(source)), is_named_(is_named) {}

  /// name_of(text) is called once for each spelling, and gives an empty name for a missing value. That is
  /// NaN.
  float add(std::string_view text, const std::function<std::string(std::string_view)>& name_of);
  /// By their numbers. Throws where they seem to be ids or free text, and adds a warning where they seem to
  /// be quantities.
  std::vector<std::string> finish(Index rows, Warnings& warnings) const;
  bool is_named() const { return is_named_; }

 private:
  Error too_many(Index rows) const;

  std::string source_;
  bool is_named_;
  std::unordered_map<std::string, float> by_spelling_, by_name_;
  std::vector<std::string> names_;
};

/// A table's categories, and its text labels as those of the column -1. Readers number both as they come.
Categories texts_in(const TableInfo& table);
/// Makes these the table's categories and text labels.
void set_texts(TableInfo& table, Categories texts);

/// From the numbers of a table's texts to their indices in sorted lists, which have them all.
class CategoryRecoder {
 public:
  CategoryRecoder() = default;
  CategoryRecoder(const Categories& from, const Categories& to);

  /// For [rows, width] features, or with `first_column` -1, for labels. Bytes have no such categories.
  void apply(Destination values, Index rows, Index width, Index first_column = 0) const;

 private:
  std::map<Index, std::vector<float>> indices_;
};

/// Adds `more`, and leaves each list sorted and without repeats.
void merge_categories(Categories& all, const Categories& more);

}  // namespace codistill
