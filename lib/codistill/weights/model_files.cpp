#include "codistill/weights/model_files.hpp"

#include "codistill/checkpoint/format.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/json.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/text/text_format.hpp"

namespace codistill {
namespace {

/// What rank 0 finds for a run.
struct FoundFiles {
  std::string files, source = "the model";
  bool tokenizes = true;
  std::string vocabulary = {};  ///< Empty unless the tokenizer decides it.

  std::shared_ptr<const TextFormat> format() const { return hub::text_format_of(files, source); }
};

FoundFiles files_of_resumed(const hdf5::Attributes& earlier, const TrainOptions& options) {
  FoundFiles found{hdf5::text_in(earlier, kModelFiles), options.out, earlier.contains(kTokenizesAttribute)};
  if (found.format()->has_tokenizer())
    found.vocabulary = options_in(earlier, options.out).value("vocabulary");
  if (options.tokenizer.empty() || !Location(options.tokenizer).exists()) return found;
  const auto given =
      hub::text_format_of(hub::read_tokenizer_files(Location(options.tokenizer)), options.tokenizer);
  if (given->has_same_vocabulary(*found.format())) return found;
  throw bad_input(
      "--tokenizer {} is not the one that the run in {} began with. Restore it, or choose another --out.",
      options.tokenizer, options.out);
}

FoundFiles files_of_new_run(const TrainOptions& options) {
  FoundFiles found;
  bool is_new_model = true;
  for (const TrainOptions& team : options_of_all_teams(options)) {
    const std::string& start = team.init_from.empty() ? team.base : team.init_from;
    if (start.empty()) continue;
    is_new_model = false;
    FoundFiles own{model_files_of(start, team.base), start};
    // Weights alone, beside the folder of --model.
    if (own.files.empty() && !team.base.empty()) own = {model_files_of(team.base), team.base};
    if (!found.format()->has_tokenizer() && !own.files.empty()) found = own;
    if (own.format()->has_tokenizer() && !own.format()->has_same_vocabulary(*found.format()))
      throw bad_input("{} and {} have different tokenizers, but all teams need the same.", found.source,
                      own.source);
  }
  if (!options.tokenizer.empty())
    found = {hub::with_given_tokenizer(found.files, Location(options.tokenizer)), options.tokenizer};
  for (const std::string& teacher : options.teachers) {
    if (!is_new_model || found.format()->has_tokenizer()) break;
    const FoundFiles own{hub::with_tokenizer_of("", model_files_of(teacher)), teacher};
    if (own.format()->has_tokenizer()) found = own;
  }
  if (!options.config.contains("vocabulary") && found.format()->has_tokenizer())
    found.vocabulary = std::to_string(found.format()->tokenizer().size());
  return found;
}

}  // namespace

std::string model_files_of(const std::string& url, const std::string& base) {
  const Location location(url);
  const bool is_adapter = (location / hub::kAdapterConfigName).exists();
  if (!is_adapter && ((location / hub::kConfigName).exists() || (location / "tokenizer.json").exists()))
    return hub::read_companion_files(location);
  // Whatever fails here fails again when the weights are read, which explains it.
  std::string files;
  failure_of([&] {
    files = open_model({.url = url, .base = is_adapter ? base : "", .adapters = ModelChoice::keep},
                       Console(false))
                .weights.front()
                .model_files;
  });
  return files;
}

TokenFormat token_format_for(const std::string& model, const std::string& tokenizer) {
  const bool names_tokenizer = !tokenizer.empty() || model.ends_with(".json");
  const std::string& source = tokenizer.empty() ? model : tokenizer;
  const std::string files =
      names_tokenizer ? hub::read_tokenizer_files(Location(source)) : model_files_of(model);
  if (files.empty() && !open_model({.url = model}, Console(false)).data.tokens)
    throw bad_input("{} is no language model.", model);
  TokenFormat format{INT32_MAX, INT32_MAX, hub::text_format_of(files, source)};
  if (format.text->has_tokenizer() ||
      open_model({.url = model}, Console(false)).data.tokens.vocabulary <= 256) {
    format.vocabulary = format.text->tokenizer().size();
    return format;
  }
  throw bad_input("{} has no tokenizer.json. Name one with --tokenizer.", model);
}

RunText::RunText(const Group& world, const hdf5::Attributes& earlier, TrainOptions& options) {
  if (!token_format_of(options)) return;
  const SortedJson shared = SortedJson::from_cbor(broadcast_result(world, [&] {
    const FoundFiles own =
        earlier.contains("config") ? files_of_resumed(earlier, options) : files_of_new_run(options);
    std::string bytes;
    SortedJson::to_cbor(SortedJson::array({own.files, own.source, own.tokenizes, own.vocabulary}), bytes);
    return bytes;
  }));
  const FoundFiles found{shared[0], shared[1], shared[2], shared[3]};
  model_files = found.files;
  if (found.tokenizes) format = found.format();
  if (!found.vocabulary.empty()) options.config.insert({"vocabulary", {found.vocabulary}});
}

}  // namespace codistill
