#include "codistill/data/labels.hpp"

#include <random>

#include "codistill/data/data_spec.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Labelled : Table {
  explicit Labelled(std::vector<double> values, Index per_row = 1) : labels(std::move(values)) {
    rows = std::ssize(labels) / per_row;
    label_width = per_row;
    labels_source = "y";
  }
  void read_features(Range, Destination) override {}
  void read_labels(Range wanted, double* to) override {
    std::copy_n(&labels[wanted.first * label_width], wanted.count * label_width, to);
  }

  TaskKind task() { return infer_task(*this); }
  ClassList classes(bool asked_for = false) { return find_classes(*this, asked_for); }
  std::vector<std::int32_t> codes(const ClassList& among) {
    std::vector<std::int32_t> found(rows);
    LabelCoder(*this, {.classes = among}).encode({0, rows}, labels, found.data());
    return found;
  }

  std::vector<double> labels;
};

Labelled drawn(Index rows, const std::function<double(std::uint32_t)>& label_of) {
  std::mt19937 random(1);
  std::vector<double> labels(rows);
  for (double& label : labels) label = label_of(random());
  return Labelled(labels);
}

TEST(Labels, CodesLeadBackToTheLabels) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<double> labels(1 + random() % 50);
    for (double& label : labels) label = (static_cast<double>(random() % 12) - 5) * 1'000'003;
    Labelled table(labels);
    ASSERT_EQ(table.task(), TaskKind::classify);
    const std::vector<Index> classes = table.classes().numbers().value();
    EXPECT_EQ(std::ranges::adjacent_find(classes, std::greater_equal()), classes.end());
    const auto codes = table.codes(table.classes());
    for (std::size_t row = 0; row < labels.size(); ++row) EXPECT_EQ(classes.at(codes[row]), labels[row]);
  }
}

TEST(Labels, AreAmbiguousFromNineWholeNumbersInTen) {
  std::vector<double> labels(20, 1);
  labels[7] = labels[12] = 1.5;
  EXPECT_THAT([&] { Labelled(labels).task(); }, ThrowsMessage<Error>(HasSubstr("y row 7 holds 1.5")));
  labels[0] = 0.5;
  EXPECT_EQ(Labelled(labels).task(), TaskKind::regress);
}

TEST(Labels, SeveralColumnsAreClassesOnlyIfEveryRowIsOneHot) {
  EXPECT_THAT(Labelled({0, 0, 1, 1, 0, 0}, 3).classes().names, ElementsAre("0", "2"));
  EXPECT_EQ(Labelled({0, 1, 1, 0}, 2).task(), TaskKind::classify);
  EXPECT_EQ(Labelled({0, 1, 1, 1}, 2).task(), TaskKind::regress);
  EXPECT_EQ(Labelled({0, 1, 0, 0}, 2).task(), TaskKind::regress);
}

TEST(Labels, RefusesWhatCannotNameAClass) {
  EXPECT_THAT([] { Labelled({0, 0x1p53}).classes(); }, ThrowsMessage<Error>(HasSubstr("below 2^53")));
  const auto encode_unknown = [] { Labelled({0, 1, 2}).codes(Labelled({0, 2}).classes()); };
  EXPECT_THAT(encode_unknown, ThrowsMessage<Error>(HasSubstr("row 1 holds the label 1")));
}

TEST(Labels, PricesAndYearsAskForTheTaskButManyClassesDoNot) {
  const auto asks = ThrowsMessage<Error>(HasSubstr("look like a quantity"));
  EXPECT_THAT([] { drawn(500, [](auto word) { return 100'000 + word % 900 * 500; }).classes(); }, asks);
  EXPECT_THAT([] { drawn(9000, [](auto word) { return 1960 + word % 50; }).classes(); }, asks);
  EXPECT_THAT([] { drawn(4000, [](auto word) { return word % 3000; }).classes(); }, asks);
  EXPECT_EQ(drawn(9000, [](auto word) { return 1960 + word % 50; }).classes(true).size(), 50);
  EXPECT_THAT([] { drawn(9000, [](auto word) { return 5000 + word % 100 * 7; }).classes(); }, asks);
  EXPECT_EQ(drawn(90'000, [](auto word) { return word % 1000; }).classes().size(), 1000);
}

TEST(Labels, AnEnumerationMeetsNumbersByValueAndTextByName) {
  Labelled named({7, 3});
  named.label_names = {{3, "owl"}, {7, "cat"}};
  const ClassList classes = named.classes();
  EXPECT_THAT(classes.names, ElementsAre("owl", "cat"));
  EXPECT_THAT(Labelled({3, 7}).codes(classes), ElementsAre(0, 1));
  EXPECT_THAT(named.codes(Labelled({3, 7}).classes()), ElementsAre(1, 0));
  Labelled text({0, 1});
  text.has_text_labels = true;
  text.label_names = {{0, "cat"}, {1, "owl"}};
  EXPECT_THAT(text.codes(classes), ElementsAre(1, 0));
  EXPECT_THAT(ClassList::of_all({Labelled({3, 5}).classes(), classes}).names, ElementsAre("owl", "5", "cat"));
}

TEST(Labels, ThatLookAlikeBringAWarning) {
  for (const char* other : {"S\u00E3o  Tome", "s\u00E3o tome", "S\u00E3o Tome.", "Sa\u0303o Tome"}) {
    EXPECT_THAT((ClassList{{"S\u00E3o Tome", other}, {}}.warnings()),
                ElementsAre(::testing::Field(&Warning::text, HasSubstr("look alike"))));
  }
  EXPECT_THAT((ClassList{{"a", "A", "C++", "C", "1.5", "15", "кот", "кит"}, {}}.warnings()), ElementsAre());
}

TEST(DataSpec, ComesBackFromACheckpoint) {
  const Schema schema{2, true, 1, {"a", "b"}, "kind", 0, {2, 1}};
  for (const ClassList& classes :
       {ClassList{{"-7", "2"}, {-7, 2}}, ClassList{{"01", "1", "\"a\",\n\\", "größe"}, {}},
        ClassList{{"owl", "cat"}, {3, 7}}}) {
    const DataSpec before{TaskKind::classify, schema, classes};
    const auto after = DataSpec::from_attributes(before.attributes());
    EXPECT_EQ(after.classes.names, classes.names);
    EXPECT_EQ(after.classes.values, classes.values);
    EXPECT_EQ(after.attributes(), before.attributes());
    EXPECT_EQ(after.schema.sample_shape(), (Shape{2, 1}));
  }
}

}  // namespace
}  // namespace codistill
