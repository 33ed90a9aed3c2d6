#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/train/inference/prediction_files.hpp"

namespace codistill {
namespace {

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
    file.emplace(output, inference.inputs());
  });
  const std::string temporary = from_root(world, file ? file->temporary() : "");
  const auto write = lower_case(output).ends_with(".csv") ? write_csv_predictions : write_hdf5_predictions;
  try {
    write(inference, temporary);
    on_first_rank(world, [&] { file->publish(); });
  } catch (const SharedError& error) {
    throw SharedError(file ? file->with_final_name(error) : Error(error));
  }
  Json document{{"output", output}, {"rows", inference.rows()}};
  document.update(inference.model_fields());
  return {fmt::format("Wrote {}: {}, from {}.", output, counted(inference.rows(), "prediction"),
                      inference.model().description()),
          json_text(document, 2)};
}

}  // namespace

ExitCode predict(const InferenceRequest& request, const std::string& output) {
  return run_inference(request, false,
                       [&](Inference& inference) { return write_predictions(inference, output); });
}

}  // namespace codistill
