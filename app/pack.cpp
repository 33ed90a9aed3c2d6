#include "codistill/data/pack.hpp"

#include "codistill/data/formats/tokens/packed_tokens.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/weights/model_files.hpp"
#include "codistill/weights/onnx_models.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

struct PackRequest {
  TableSource source;
  std::string output;
  std::string model, tokenizer;
  bool json = false;
};

Options pack_options(PackRequest& request) {
  const Options files{{"INPUT", Option::required, values::text(request.source.path, ""),
                       "Anything that train takes as --data"},
                      output_option(request.output, "The HDF5 file to write")};
  std::vector<std::string> tasks = task_names();
  tasks.pop_back();  // --model says that it is a language model's.
  const Option task{"task", Option::free, values::choice(request.source.task, tasks),
                    "What the labels are; it decides where they mix numbers and text"};
  Options of_source = options_of(request.source);
  std::erase_if(of_source, [](const Option& option) { return option.name == "token-dtype"; });
  return joined({files,
                 of_source,
                 training_set_options(request.source),
                 {keep_columns_option(request.source, "Columns to store for the --keep-columns of predict"),
                  task,
                  {"model", Option::free, values::path(request.model, "PATH"),
                   "The language model whose tokens to store, or an ONNX file whose inputs name the arrays"},
                  {"tokenizer", Option::free, values::path(request.tokenizer, "PATH"),
                   "Or a tokenizer.json, or its folder"},
                  json_option(request.json)}});
}

CommandResult pack(PackRequest request) {
  const bool is_imported = is_onnx_name(request.model);
  if (is_imported) request.source.inputs = input_arrays_of(read_onnx(Location(request.model)).graph);
  if (is_imported || (request.model.empty() && request.tokenizer.empty())) {
    if (is_named_jsonl(request.source.path))
      throw bad_input("JSONL is for language models. Name the one whose tokens to store with --model.");
    return pack_data_set(request.source, request.output, Console(true));
  }
  request.source.tokens = token_format_for(request.model, request.tokenizer);
  return pack_tokens(request.source, request.output, Console(true));
}

}  // namespace

Command pack_command() {
  return make_command("pack", "Turn a data set into the HDF5 file that trains fastest",
                      "codistill pack train.csv --labels label --output packed.h5", pack_options,
                      [](const PackRequest& request) {
                        return run_on_first_rank(request.json, [&] { return pack(request); });
                      });
}

}  // namespace codistill::app
