#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/tokens/documents.hpp"
#include "codistill/infer/inference.hpp"
#include "codistill/storage/output_file.hpp"

namespace codistill {
namespace {

CommandResult compute_metrics(Inference& inference) {
  const std::unique_ptr<Statistics> statistics = inference.task().make_statistics(inference.world());
  double loss = 0, count = 0;
  inference.for_each_round([&](const Predictions& predictions) {
    for (const auto& of_rank : all_gather_value(inference.world(), predictions.batch_losses)) {
      for (std::size_t i = 0; i < of_rank.size(); i += 2) {
        loss += of_rank[i];
        count += of_rank[i + 1];
      }
    }
    statistics->add(predictions);
  });
  if (statistics->needs_second_pass())
    inference.for_each_round([&](const Predictions& predictions) { statistics->add_again(predictions); });
  if (count == 0) throw SharedError(bad_input("no label of --data counts: all are ignored or missing."));
  const bool is_text = inference.tokens() > 0 || inference.documents() != nullptr;
  const Index targets = is_text ? static_cast<Index>(count) : inference.rows();
  loss /= count;

  Json document{{"rows", inference.rows()}, {"loss", loss}, {"accuracy", nullptr}};
  if (is_text) document["tokens"] = targets;
  document.update(inference.model_fields());
  std::string text =
      fmt::format("Evaluated {}.\n{}: loss {:#.4g}", printable(inference.model().description()),
                  counted(targets, is_text ? "token" : "row"), loss);
  statistics->report(document, text);
  constexpr Index kMostOutputsIndented = 30;  // Or a matrix would take a line for each of its cells.
  return {text, json_text(document, is_text || inference.task().outputs() <= kMostOutputsIndented ? 2 : -1)};
}

void refuse_other_formats(const std::string& output) {
  for (const char* ending : {".gz", ".json", ".npy", ".npz", ".parquet", ".tsv", ".txt", ".xlsx", ".zip"}) {
    if (!lower_case(output).ends_with(ending)) continue;
    throw bad_input("--output ends in {}, but predict writes HDF5 or CSV. End the name in .h5 or .csv.",
                    ending);
  }
}

CommandResult write_predictions(Inference& inference, const std::string& output) {
  const Group& world = inference.world();
  std::optional<OutputFile> file;
  on_first_rank(world, [&] {
    refuse_other_formats(output);
    if (inference.documents() != nullptr && inference.documents()->has_cut_a_document())
      throw bad_input(
          "predict gives one number for each document, but a text is longer than the --context. Raise that "
          "if the model has more positions, or give the text as a .txt file.");
    if (lower_case(output).ends_with(".csv") && inference.task().output_format().columns.empty())
      throw bad_input(
          "this model gives labels for each position, which a CSV file cannot hold. End --output in .h5.");
    for (const std::string& name : inference.kept_columns()) {
      const OutputFormat format = inference.task().output_format();
      if (name == "prediction" || name == "classes" || name == format.dataset ||
          std::ranges::count(format.columns, name) > 0)
        throw bad_input("--keep-columns names {}, but the predictions have that name. Rename the column.",
                        excerpt(name));
    }
    file.emplace(output, inference.inputs());
  });
  const std::string temporary = broadcast_value(world, file ? file->temporary() : "");
  const auto write = lower_case(output).ends_with(".csv") ? write_csv_predictions : write_hdf5_predictions;
  try {
    write(inference, temporary);
    on_first_rank(world, [&] { file->publish(); });
  } catch (const SharedError& error) {
    throw SharedError(file ? file->with_final_name(error) : Error(error));
  }
  Json document{{"output", output}, {"rows", inference.output_rows()}};
  document.update(inference.model_fields());
  return {
      fmt::format("Wrote {}: {}, from {}.", printable(output), counted(inference.output_rows(), "prediction"),
                  printable(inference.model().description())),
      json_text(document, 2)};
}

}  // namespace

ExitCode evaluate(const InferenceRequest& request) { return run_inference(request, true, compute_metrics); }

ExitCode predict(const InferenceRequest& request) {
  return run_inference(request, false,
                       [&](Inference& inference) { return write_predictions(inference, request.output); });
}

}  // namespace codistill
