#include "codistill/core/json.hpp"
#include "codistill/core/little_endian.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/tokens/token_arrays.hpp"
#include "codistill/data/open_table.hpp"
#include "codistill/infer/text_commands.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/text/text_format.hpp"
#include "codistill/weights/model_files.hpp"

namespace codistill {
namespace {

/// Of version 1.0, which is padded to a multiple of 64 bytes.
std::string npy_header(Index tokens) {
  constexpr std::uint16_t kTextBytes = 118;
  const std::string text =
      fmt::format("{{'descr': '<i4', 'fortran_order': False, 'shape': ({},), }}", tokens);
  return std::string("\x93NUMPY\1\0", 8) + to_little_endian(kTextBytes) +
         fmt::format("{:<{}}\n", text, kTextBytes - 1);
}

void write_npy(std::vector<TokenArrays>& parts, Index tokens, Index vocabulary, const OutputFile& output) {
  output.write([&](const OpenFile& file) {
    file.write(npy_header(tokens));
    for (TokenArrays& part : parts) {
      for (const Range piece : Range{0, part.size()}.blocks(1 << 20))
        file.write_values(part.read(piece, vocabulary));
      part.close();
    }
  });
}

/// The first documents, or the start of a running text.
void show_samples(const TokenArrays& part, const Tokenizer& tokenizer, Json& samples, std::string& text) {
  constexpr Index kSamples = 3, kMostTokens = 400;
  const std::vector<Index> offsets = part.read_offsets();
  for (Index i = 0; i < std::min(kSamples, std::ssize(offsets) - 1); ++i) {
    const Index size = offsets[i + 1] - offsets[i];
    const std::vector<std::int32_t> tokens =
        part.read({offsets[i], std::min(size, kMostTokens)}, tokenizer.size());
    std::vector<std::uint8_t> is_target = part.read_targets(offsets[i], tokens);
    is_target.front() = 0;
    samples.push_back({{"tokens", tokens}, {"targets", is_target}});
    std::string marked;
    for (std::size_t t = 0; t < tokens.size(); ++t) {
      if (is_target[t] != 0 && is_target[t - 1] == 0) marked += "[[";
      marked += tokenizer.spell(tokens[t]);
      if (is_target[t] != 0 && (t + 1 == tokens.size() || is_target[t + 1] == 0)) marked += "]]";
    }
    text += fmt::format("\n\n{} ({}): {}{}", i + 1, counted(size, "token"), printable(marked),
                        size > kMostTokens ? " ..." : "");
  }
}

}  // namespace

CommandResult tokenize(const TokenizeRequest& request) {
  if (request.model.empty() && request.tokenizer.empty())
    throw bad_input("--model is missing. Give a model's folder, a run or a tokenizer.json.");
  if (!request.output.empty() && !lower_case(request.output).ends_with(".npy"))
    throw bad_input("tokenize writes a NumPy file, so end --output in .npy. `codistill pack` writes HDF5.");
  const Console console(true);
  TableSource source = request.source;
  source.tokens = token_format_for(request.model, request.tokenizer);
  Scratch scratch;
  auto [parts, report] = open_token_files(source, scratch);
  for (const std::string& note : report.notes) console.info("{}", note);
  require_accepted(report.warnings, source.accept);
  print_warnings(report.warnings, console);

  Index tokens = 0, documents = 0;
  for (const TokenArrays& part : parts) {
    tokens += part.size();
    documents += part.documents();
  }
  if (tokens == 0) throw bad_input("{} has no text.", report.features_source);
  Json document{{"tokens", tokens}, {"documents", documents}};
  std::string text =
      counted(tokens, "token") + (documents > 0 ? " in " + counted(documents, "document") : "");
  if (request.output.empty()) {
    text += ". Targets are in [[double brackets]].";
    show_samples(parts.front(), source.tokens.text->tokenizer(), document["samples"], text);
    return {text, json_text(document)};
  }
  report.files.insert(report.files.end(), {request.model, request.tokenizer});
  std::erase(report.files, "");
  write_npy(parts, tokens, source.tokens.vocabulary, OutputFile(request.output, report.files));
  document["output"] = request.output;
  return {
      fmt::format(
          "Wrote {}: {}.{}", printable(request.output), text,
          documents > 0
              ? " It does not say where they end or which tokens are targets; `codistill pack` keeps that."
              : ""),
      json_text(document, 2)};
}

}  // namespace codistill
