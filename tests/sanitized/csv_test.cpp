#include "codistill/data/formats/csv/table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/data/formats/csv/numbers.hpp"
#include "codistill/data/formats/csv/records.hpp"
#include "trial_file.hpp"

namespace codistill::testing {
namespace {

using namespace std::string_literals;

class Csv : public ::testing::Test {
 protected:
  /// As "a b: 1 2 cat; 3 4 dog", or else the error.
  std::string outcome(const std::string& content, const TableSource& source = {}) {
    try {
      return read(content, source);
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::string read(const std::string& content, const TableSource& source = {}) {
    const auto table =
        open_converted_csv(convert_csv(file_.with(content), "trial", source, file_.beside()), file_.beside());
    std::vector<std::string> rows;
    std::vector<float> features(table->width);
    for (Index row = 0; row < table->rows; ++row) {
      double label = 0;
      table->read_features({row, 1}, features.data());
      rows.push_back(fmt::format("{}", fmt::join(features, " ")));
      if (table->label_width == 0) continue;
      table->read_labels({row, 1}, &label);
      rows.back() +=
          " " + (table->has_text_labels ? "'" + table->label_names.at(label) : fmt::format("{}", label));
    }
    return fmt::format("{}: {}", fmt::join(table->columns, " "), fmt::join(rows, "; "));
  }

  void expect_all(const std::vector<std::pair<std::string, std::string>>& cases,
                  const TableSource& source = {}) {
    for (const auto& [content, words] : cases)
      EXPECT_THAT(outcome(content, source), ::testing::HasSubstr(words)) << content;
  }

  TrialFile file_;
};

std::string as_utf16(const std::string& ascii, bool is_big_endian) {
  std::string wide = is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : ascii) wide += is_big_endian ? "\0"s + letter : letter + "\0"s;
  return wide;
}

const std::vector<std::string> kSpellings{
    "a,b,label\n1.5,-2,0\n3,4000,1\n",
    "a,b,label\r1.5,-2,0\r3,4e3,1",
    "\xEF\xBB\xBF\"a\",\"b\",\"label\"\r\n\"1,5\",\"-2\",\"0\"\r\n\"3\",\"4000\",\"1\"\r\n\x1A",
    "sep=;\na;b;LABEL;\n1,5;-2;0;\n;;;\n3;4.000,0;1;\n",
    "Run 7, as measured\n\n a | b | Target \n 1.5 | \u22122 | 0 \n +3 | 4 000 | 1 \n\n\n",
    "Title,,,\n,,,\n,a,b,class\n0,1.5,-2,0\n1,3,\"4,000.00\",1\n",
    "\"a\" \"b\" \"y\"\n\"r1\" 1.5  -2 0\n\"r2\" 3 4000 1\n",
    "# a b label\n1.5e+00 -2.0e+00 0.0e+00\n# a remark\n3.0e+00 4.0e+03 1.0e+00\n",
    "Unnamed: 0,label,a,b\n7,0,1.5,-2\n9,1,3.,4000\n",
    as_utf16("a\tb\tlabel\r\n1.5\t-2\t0\r\n3\t4000\t1\r\n", false),
    as_utf16("a\tb\tlabel\n1,5\t-2\t0\n3\t4000\t1\n", true)};

TEST_F(Csv, EverySpellingGivesTheSameTable) {
  for (const std::string& content : kSpellings)
    EXPECT_EQ(outcome(content), "a b: 1.5 -2 0; 3 4000 1") << content;
}

TEST_F(Csv, TellsAHeaderOfNumbersFromARow) {
  expect_all({{"0,1,label\n5,6,cat\n7,9,dog\n", "0 1: 5 6 'cat; 7 9 'dog"},
              {"0,1,2\n0.5,1.5,1\n2.5,3.5,0\n", "Its columns are 0, 1 and 2"},
              {"0,1,2,3,4\n5,1,7,2,1\n6,2,9,4,0\n", "Its columns are 0, 1, 2, 3 and 4"},
              {"0,1,2\n5,1,1\n6,2,0\n", "line 1 could be a row or the columns' names"},
              {"1,2,3\n5.5,1,1\n", "could be a row"},
              {"3,1,0\n5,1,1\n4,2,1\n2,2,0\n", ": 3 1 0; 5 1 1"},
              {"0,1,2,3,0\n.5,1,2,3,1\n.5,1,2,3,0\n", "Its columns are 0, 1, 2, 3 and 0"},
              {"0,1,species\n.5,1,cat\n.5,2,dog\n", "Its columns are 0, 1 and species"},
              {"0,1,cat\n.5,1,cat\n.5,2,dog\n", ": 0 1 'cat; 0.5 1 'cat"},
              {"4,0,0\n4,9,0\n4,8,90\n4,3,0\n", "Pass --labels 1 or --labels 3"},
              {",,a\n1,2,b\n3,4,a\n", "line 1, column 1 is empty"},
              {"x,y,cluster\n1.5,2.5,0\n", "no column that is plainly the label"},
              {"1.5,2,target\n3,4,decoy\n5,6,target\n", ": 1.5 2 'target; 3 4 'decoy"},
              {"cat,1,2\ndog,3,4\n", ": 1 2 'cat; 3 4 'dog"},
              {"1,0,0\n2,9,0\n1,8,0\n2,3,0\n", "Pass --labels 1 or --labels 3"}});
  expect_all({{"1,0,5\n2,9,0\n", ": 5 1; 0 2"}}, {{.labels = "1", .ignore = "2"}});
}

TEST_F(Csv, NamesTheLineAndColumnOfAFault) {
  expect_all(
      {{"a,b,y\n1,2,0\n\n3,x,1\n", "trial line 4, column 2 (\"b\") holds \"x\", which is not a number"},
       {"a,y\n1,\"two\nlines\"\n,b\n", "line 4, column 1 (\"a\") is empty"},
       {"a,b,y\n1,2,0\n3,4,\n5,6,1\n", "line 3, column 3 (\"y\") is empty"},
       {"1.5,NA,0\n3,4,1\n5,6,1\n", "line 1, column 2 holds \"NA\""},
       {"1.5,2\n3,4,1\n5,6,1\n", "line 1 has 2 cells, but the table has 3 columns"},
       {"a,b,y\n1,2,0\n3,4,1\n5,6,1,9\n", "line 4 has 4 cells"},
       {"a,b,y\n1,5,2,5,0\n3,5,4,5,1\n", "line 1 has 3 names, but the rows below it have 5 cells"},
       {"a,b,y\ncm,kg,kind\n1,2,0\n3,4,1\n", "line 2, column 1 (\"a\") holds \"cm\""},
       {"a,y\n1,0\nnan,1\n", "holds \"nan\""},
       {"a,y\n1,0\n1e39,1\n", "too large for float32"},
       {"a,y\n1,0\n2,\"b\n3,1\n", "line 3 opens a quote that is never closed"},
       {"a,b,y\n", "has no rows"},
       {"\n\n", "is empty"},
       {"a,y\n1,0\0\n"s, "line 2 holds a zero byte"}});
}

TEST_F(Csv, NeverGuessesWhatASeparatorInANumberMeans) {
  expect_all({{"a;y\n1,234;0\n5;1\n", "holds \"1,234\", which could be 1234 or 1.234"},
              {"a;y\n1.234;0\n987;1\n", "holds \"1.234\", which could be 1.234 or 1234"},
              {"a;y\n1,234;0\n0,5;1\n", "a: 1.234 0; 0.5 1"},
              {"a;y\n1.234;0\n1.000,5;1\n", "a: 1234 0; 1000.5 1"},
              {"a,y\n\"1,234\",0\n\"1,000,000\",1\n", "a: 1234 0; 1000000 1"},
              {"a,y\n1.234,0\n987,1\n", "a: 1.234 0; 987 1"},
              {"a;y\n1.5;0\n2,5;1\n", "holds \"2,5\", but the numbers before it have decimal points"}});
}

TEST_F(Csv, LabelsAreTextOnlyWhereThatIsMeant) {
  expect_all({{"a,y\nTRUE,01\nfalse,10\n", "a: 1 '01; 0 '10"},
              {"a,y\n1,7\n2,\"a \"\"b\"\", c\"\n3,grün\n", "1 '7; 2 'a \"b\", c; 3 'grün"},
              {"a,y\n1,1\n2,01\n", "line 3, column 2 (\"y\") holds \"01\", but line 2 holds \"1\""},
              {"a,y\n1,0.5\n2,1.5\n3,2.5x\n", "holds \"2.5x\", but 2 of the 3 labels are numbers"},
              {"a,y\n1,cat\n2,#N/A\n", "which looks like a missing label"},
              {"y,a\ncat,1\ndog,2\nTotal,3\n",
               "line 4, column 1 (\"y\") holds \"Total\", which looks like a line of sums"}});
  expect_all({{"a,y\n1,1\n2,01\n3,NA\n", "1 '1; 2 '01; 3 'NA"}}, {.task = TaskKind::classify});
  expect_all({{"a,y\n1,007\n", "a: 1 7"}}, {.task = TaskKind::regress});
}

TEST_F(Csv, RowsToPredictNeedNoLabel) {
  const Schema trained{
      .width = 2, .label_width = 1, .columns = {"a", "b"}, .label_column = "kind", .label_position = 0};
  expect_all({{"B,id,a\n2,x,1\n", "a b: 1 2"},
              {"kind,a,b\n,1,2\n", "a b: 1 2"},
              {"1,2\n", ": 1 2"},
              {"9,1,2\n", ": 1 2"}},
             {.with_labels = false, .expected = trained});
}

TEST_F(Csv, NoRowToPredictIsLost) {
  expect_all({{"10,20,30,40,50\n5,1,7,2,1\n,,,,\n", ": 10 20 30 40 50; 5 1 7 2 1"},
              {"0,1,2,3,4\n5,1,7,2,1\n", "could be a row or the columns' names"},
              {"a,b,c,d,e\n,,,,\n5,1,7,2,1\n", "line 2 has only empty cells"}},
             {.with_labels = false, .expected = Schema{.width = 5}});
  expect_all({{"400,7.5\n1,2\n", "7.5 400: 2 1"}},
             {.with_labels = false, .expected = Schema{.width = 2, .columns = {"7.5", "400"}}});
}

TEST_F(Csv, ANumberFromTheTrainingFileIsNotAppliedToAnotherLayout) {
  const Schema trained{.width = 1, .label_width = 1, .columns = {"a"}, .label_column = "kind"};
  TableSource source{{.labels = "1", .ignore = "2"}};
  source.expected = trained;
  expect_all({{"id,a,kind\n7,2,1\n", "a: 2 1"}}, source);
}

TEST_F(Csv, AnEndlessLineIsRefusedAtTheLimit) {
  // NOLINTNEXTLINE(bugprone-string-constructor): it is meant to be that long.
  CsvRecords records(file_.with("\"" + std::string(42'000'000, 'x')), "trial", ',');
  EXPECT_THAT([&] { records.next(); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("longer than 32.0 MB")));
}

TEST_F(Csv, RecordsSurviveTheEdgesOfTheBuffer) {
  // One period is 13 bytes, so the 13 shifts put the edge at each of its positions.
  for (int shift = 0; shift < 13; ++shift) {
    std::string content = "\"" + std::string((1 << 17) - 40 + shift, 'x') + "\"\r\n";
    for (int i = 0; i < 6; ++i) content += "\"a\"\"\nb\",1.5\r\n";
    CsvRecords records(file_.with(content), "trial", ',');
    records.next();
    for (Index i = 0; i < 6; ++i) {
      ASSERT_TRUE(records.next());
      EXPECT_THAT(records.cells(), ::testing::ElementsAre("a\"\nb", "1.5"));
      EXPECT_EQ(records.line(), 2 + 2 * i);
    }
    EXPECT_FALSE(records.next());
  }
}

TEST(CsvNumbers, AreThoseOfStrtod) {
  std::mt19937 random(1);
  NumberReader points;
  NumberReader commas;
  points.learn_from("0.5");
  commas.learn_from("0,5");
  for (int trial = 0; trial < 5000; ++trial) {
    const double size = std::ldexp(static_cast<std::int32_t>(random()), static_cast<int>(random() % 60) - 50);
    std::string text = trial % 2 == 0 ? fmt::format("{:.{}f}", size, random() % 18) : fmt::format("{}", size);
    const double expected = std::strtod(text.c_str(), nullptr);
    ASSERT_EQ(points.read(text), expected) << text;
    std::replace(text.begin(), text.end(), '.', ',');
    ASSERT_EQ(commas.read(text), expected) << text;
  }
}

TEST_F(Csv, TruncatedAndMutatedFilesAreReadOrRefused) {
  std::mt19937 random(1);
  std::array<int, 2> outcomes{};
  for (const std::string& content : kSpellings) {
    for (std::size_t trial = 0; trial < content.size() + 60; ++trial) {
      const std::string changed =
          trial < content.size() ? content.substr(0, trial) : mutated(content, ",;\t \"\r\n#.-e01", random);
      TableSource source{.with_labels = trial % 7 != 0};
      if (trial % 5 == 0) source.labels = "2";
      if (trial % 3 == 0) source.expected = Schema{.width = 2, .columns = {"a", "b"}, .label_position = 2};
      ++outcomes.at(is_read([&] { read(changed, source); }) ? 1 : 0);
    }
  }
  EXPECT_THAT(outcomes, ::testing::Each(::testing::Gt(100)));
}

}  // namespace
}  // namespace codistill::testing
