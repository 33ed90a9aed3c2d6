#include "codistill/data/formats/combining.hpp"

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/formats/open_shards.hpp"

namespace codistill {
namespace {

void require_like_the_first(const Table& first, const Table& other) {
  const auto refuse_if = [&](bool differs, const std::string& own, const std::string& firsts,
                             bool of_labels) {
    if (!differs) return;
    throw bad_input("{} has {}, but {} has {}. All files of a data set must be alike.",
                    of_labels ? other.labels_source : other.features_source, own,
                    of_labels ? first.labels_source : first.features_source, firsts);
  };
  const auto type = [](const Table& table) {
    return table.holds_bytes ? "uint8 values" : "values of another type than uint8";
  };
  const auto kind = [](const Table& table) {
    return table.has_text_labels ? "text labels" : "numbers as labels";
  };
  refuse_if(other.width != first.width, counted(other.width, "feature"), std::to_string(first.width), false);
  refuse_if(other.holds_bytes != first.holds_bytes, type(other), type(first), false);
  refuse_if(other.label_width != first.label_width, counted(other.label_width, "label column"),
            std::to_string(first.label_width), true);
  const auto weights = [](const Table& table) {
    return table.has_weights ? "sample weights" : "no sample weights";
  };
  refuse_if(other.has_weights != first.has_weights, weights(other), weights(first), false);
  for (Index column = 0; column < first.width && first.categories.size() + other.categories.size() > 0;
       ++column) {
    const auto content = [&](const Table& table) {
      return (table.categories.contains(column) ? "categories in " : "numbers in ") +
             table.describe_feature(column);
    };
    refuse_if(other.categories.contains(column) != first.categories.contains(column), content(other),
              content(first), false);
  }
  refuse_if(other.has_text_labels != first.has_text_labels, kind(other), kind(first), true);
  refuse_if(!first.has_text_labels && other.label_names != first.label_names, "one enumeration", "another",
            true);
}

class Shards final : public Table {
 public:
  Shards(std::vector<std::unique_ptr<Table>> tables, const std::string& source_name) {
    static_cast<TableInfo&>(*this) = *tables.front();
    features_source = labels_source = source_name;
    rows = 0;
    files.clear();
    Categories texts;
    for (auto& table : tables) {
      if (table->is_packed != is_packed) {
        throw bad_input("{} mixes packed files with others, whose rows they may repeat. Move {} or {} away.",
                        source_name, shards_.front().table->features_source, table->features_source);
      }
      if (!columns.empty() && table->columns.size() > columns.size())
        require_like_the_first(*shards_.front().table, *table);
      for (const Warning& warning : shards_.empty() ? Warnings() : table->warnings) {
        if (std::ranges::count(warnings, warning.objection, &Warning::objection) < 4)
          warnings.push_back(warning);
      }
      if (!shards_.empty()) skipped.insert(skipped.end(), table->skipped.begin(), table->skipped.end());
      shards_.push_back({with_columns(std::move(table), columns), rows, {}});
      const Table& shard = *shards_.back().table;
      require_like_the_first(*shards_.front().table, shard);
      rows += shard.rows;
      join_shape(shard);
      merge_categories(texts, texts_in(shard));
      imputes = imputes || shard.imputes;
      skips_missing_labels = skips_missing_labels || shard.skips_missing_labels;
      if (shard.validation_split.empty()) validation_split.clear();
      has_test_split = has_test_split && shard.has_test_split;
      is_compressed = is_compressed || shard.is_compressed;
      files.insert(files.end(), shard.files.begin(), shard.files.end());
    }
    for (Shard& shard : shards_) shard.recoder = {texts_in(*shard.table), texts};
    set_texts(*this, texts);
  }

  void read_features(Range wanted, Destination to) override {
    for_each_shard(wanted, [&](Shard& shard, Range own, Index done) {
      shard.table->read_features(own, advanced(to, done * width));
      shard.recoder.apply(advanced(to, done * width), own.count, width);
    });
  }

  void read_labels(Range wanted, double* to) override {
    for_each_shard(wanted, [&](Shard& shard, Range own, Index done) {
      shard.table->read_labels(own, to + done * label_width);
      shard.recoder.apply(to + done * label_width, own.count, 1, -1);
    });
  }

  void read_weights(Range wanted, double* to) override {
    for_each_shard(wanted,
                   [&](Shard& shard, Range own, Index done) { shard.table->read_weights(own, to + done); });
  }

  std::vector<std::string> read_kept(Range wanted) override {
    std::vector<std::string> texts;
    for_each_shard(wanted, [&](Shard& shard, Range own, Index /*done*/) {
      if (shard.table->kept_columns.size() != kept_columns.size())
        throw bad_input("{} lacks one of the columns {}.", shard.table->features_source,
                        format_list(kept_columns));
      std::ranges::move(shard.table->read_kept(own), std::back_inserter(texts));
    });
    return texts;
  }

  std::string source_of(Index row, bool of_label) override {
    const Shard& shard = shard_of(row);
    return shard.table->source_of(row - shard.first, of_label);
  }

  void close() override { open_.close(); }

 private:
  struct Shard {
    std::unique_ptr<Table> table;
    Index first;
    CategoryRecoder recoder;
  };

  /// Of shapes that agree, it keeps the one with most axes.
  void join_shape(const Table& shard) {
    require_same_shapes(shard, *this, "an earlier file of " + features_source);
    if (shard.nd_shape.size() > nd_shape.size()) nd_shape = shard.nd_shape;
    if (shard.label_nd_shape.size() > label_nd_shape.size()) label_nd_shape = shard.label_nd_shape;
  }

  Shard& shard_of(Index row) {
    Shard& shard = *(
        std::partition_point(shards_.begin(), shards_.end(), [&](const Shard& s) { return s.first <= row; }) -
        1);
    Table& table = *shard.table;
    open_.use(table, table.is_compressed ? table.rows * table.feature_bytes() : 0);
    return shard;
  }

  template <class Visit>
  void for_each_shard(Range wanted, Visit visit) {
    for (Index row = wanted.first; row < wanted.end();) {
      Shard& shard = shard_of(row);
      const Range part = wanted.overlap({shard.first, shard.table->rows});
      visit(shard, Range{part.first - shard.first, part.count}, row - wanted.first);
      row = part.end();
    }
  }

  std::vector<Shard> shards_;
  OpenShards<Table> open_;
};

}  // namespace

std::unique_ptr<Table> joined_shards(std::vector<std::unique_ptr<Table>> shards,
                                     const std::string& source_name) {
  if (shards.size() == 1) return std::move(shards.front());
  return std::make_unique<Shards>(std::move(shards), source_name);
}

}  // namespace codistill
