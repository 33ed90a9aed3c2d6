#include "codistill/data/formats/tokens/packed_tokens.hpp"

#include "codistill/core/hash.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/hdf5/packed.hpp"
#include "codistill/data/open_table.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/text/text_format.hpp"

namespace codistill {
namespace {

constexpr Index kVersionOfTokens = 3;
constexpr const char *kTokenizerAttribute = "tokenizer", *kDocumentsAttribute = "document_format";

/// One split, on its way into a group of the file.
struct TokenSplit {
  TokenSplit(TokenFiles opened, std::string name) : files(std::move(opened)), group(std::move(name)) {
    for (TokenArrays& part : files.parts) {
      if (part.targets && !part.offsets)
        throw bad_input("{} holds tokens already, which train as they are.", part.tokens->source_name);
      tokens += part.size();
      documents += part.documents();
    }
    if (tokens == 0) throw bad_input("{} has no text.", files.report.features_source);
  }

  Index bytes() const { return tokens * (documents > 0 ? 5 : 4) + 8 * documents + (16 << 10); }

  void write(const hdf5::File& file, Index vocabulary) {
    using hdf5::Type;
    const hdf5::Dataset all = file.create_dataset(group + "tokens", Type::int32, {tokens});
    std::optional<hdf5::Dataset> mask;
    if (documents > 0) mask = file.create_dataset(group + "loss_mask", Type::uint8, {tokens});
    std::vector<Index> offsets;
    Index written = 0;
    for (TokenArrays& part : files.parts) {
      for (const Range piece : hdf5::pieces_of({0, part.size()}, Type::float64)) {
        const std::vector<std::int32_t> values = part.read(piece, vocabulary);
        all.write({written + piece.first, piece.count}, Type::int32, values.data());
        if (mask)
          mask->write({written + piece.first, piece.count}, Type::uint8,
                      part.read_targets(piece.first, values).data());
      }
      for (const Index offset : part.read_offsets()) offsets.push_back(written + offset);
      offsets.pop_back();
      written += part.size();
      part.close();
    }
    offsets.push_back(written);
    if (mask)
      file.create_dataset(group + "offsets", Type::int64, {std::ssize(offsets)})
          .write({0, std::ssize(offsets)}, Type::int64, offsets.data());
  }

  TokenFiles files;
  std::string group;
  Index tokens = 0, documents = 0;
};

}  // namespace

CommandResult pack_tokens(TableSource source, const std::string& output, const Console& console) {
  Scratch scratch;
  { const OutputFile refuses_a_bad_name_before_the_work(output, {source.path}); }
  std::vector<TokenSplit> splits;
  splits.emplace_back(open_token_files(source, scratch), "");
  TableInfo report = splits.front().files.report;
  for (const Split split : {Split::test, Split::validation}) {
    if (split == Split::test ? !report.has_test_split : report.validation_split.empty()) continue;
    source.split = split;
    const TableInfo& other =
        splits
            .emplace_back(open_token_files(source, scratch),
                          split == Split::test ? packed::kTestGroup : packed::kValidationGroup)
            .files.report;
    report.files.insert(report.files.end(), other.files.begin(), other.files.end());
    add_warnings(report.warnings, other.warnings);
  }
  require_accepted(report.warnings, source.accept);

  Index bytes = 0;
  for (const TokenSplit& split : splits) bytes += split.bytes();
  const TextFormat& text = *source.tokens.text;
  write_packed_file(OutputFile(output, report.files), bytes, kVersionOfTokens, [&](const hdf5::File& file) {
    file.set_attribute(kTokenizerAttribute, format_hash(text.vocabulary_hash()));
    file.set_attribute(kDocumentsAttribute, format_hash(text.document_hash()));
    for (TokenSplit& split : splits) split.write(file, source.tokens.vocabulary);
  });
  for (const std::string& note : report.notes) console.info("{}", note);
  print_warnings(report.warnings, console);

  const TokenSplit& training = splits.front();
  const Index test_tokens = report.has_test_split ? splits.at(1).tokens : 0;
  return {fmt::format("Wrote {} ({}): {}{}{}.", printable(output),
                      format_bytes(static_cast<double>(file_size(output))), counted(training.tokens, "token"),
                      training.documents > 0 ? " in " + counted(training.documents, "document") : "",
                      test_tokens > 0 ? ", and " + counted(test_tokens, "test token") : ""),
          json_text({{"output", output},
                     {"bytes", file_size(output)},
                     {"tokens", training.tokens},
                     {"documents", training.documents},
                     {"test_tokens", test_tokens}},
                    2)};
}

bool holds_packed_tokens(const hdf5::File& file) {
  return file.has_attribute(packed::kVersionAttribute) && file.has_attribute(kTokenizerAttribute);
}

TokenArrays open_packed_tokens(const hdf5::File& file, const std::string& path, const TableSource& source,
                               TableInfo& report) {
  if (file.attributes()[packed::kVersionAttribute] != hdf5::Attribute(kVersionOfTokens))
    throw bad_input("{} has a {} above {}. Use a newer codistill.", file.source(), packed::kVersionAttribute,
                    kVersionOfTokens);
  if (!source.tokens.text ||
      file.text(kTokenizerAttribute) != format_hash(source.tokens.text->vocabulary_hash())) {
    throw bad_input(
        "{} was packed with another tokenizer than this model has. Pack it again for this model, or give "
        "a new model that --tokenizer.",
        file.source());
  }
  const auto has_group = [&](const std::string& group) { return file.has(group + "tokens"); };
  report.has_test_split = report.has_test_split || has_group(packed::kTestGroup);
  if (has_group(packed::kValidationGroup)) report.validation_split = packed::kValidationGroup;
  const std::string group = packed::group_for(source.split, has_group);
  if (!group.empty())
    report.notes.push_back(fmt::format("{}: reading its part {}tokens.", file.source(), group));
  const auto open = [&](const char* name) { return std::make_unique<Hdf5Array>(file, path, group + name); };
  if (!file.has(group + "offsets")) return {open("tokens")};
  if (file.text(kDocumentsAttribute) != format_hash(source.tokens.text->document_hash()))
    throw bad_input(
        "{} was packed with another start token, end token or chat template than this model has. Pack it "
        "again for this model.",
        file.source());
  return {open("tokens"), open("loss_mask"), open("offsets")};
}

}  // namespace codistill
