#include "codistill/infer/commands.hpp"
#include "codistill/weights/saved_model.hpp"
#include "command.hpp"

// The commands that use a trained model: eval, predict and export.
namespace codistill::app {
namespace {

using namespace values;

Options inference_options(InferenceRequest& request) {
  const Options input{
      {"ensemble", Option::free, flag(request.model.ensemble),
       "Average all teams' probabilities, or a regression's outputs"},
      {"data", Option::required, text(request.data, "PATH"), "The data set, in any format that train reads"},
      {"context", Option::free, integer(request.context, "N", 1),
       "For a language model: the most tokens in a sample", "the model's"},
      {"task", Option::free, choice(request.task, task_names()),
       "For an ONNX file from elsewhere: whether its outputs are logits or quantities"},
      precision_option(request.precision)};
  const Options job{{"data-memory", Option::free, bytes(request.data_memory),
                     "Memory for data on each node, such as 50MB", "8MB for each rank"},
                    timeout_option(request.timeout),
                    json_option(request.json)};
  return joined(
      {choice_options(request.model, "a safetensors or ONNX file"), input, options_of(request, true), job});
}

Options eval_options(InferenceRequest& request) {
  return joined({inference_options(request), {ignore_index_option(request.ignore_index, true)}});
}

Options predict_options(InferenceRequest& request) {
  return joined({{output_option(request.output, "The file to write: NAME.h5 or NAME.csv"),
                  keep_columns_option(request, "Columns of the data to copy to the output, such as an id")},
                 inference_options(request)});
}

Options export_options(InferenceRequest& request) {
  return joined({choice_options(request.model, "an earlier export"),
                 {output_option(request.output,
                                "The file to write, NAME.safetensors, NAME.onnx or NAME.gguf, or FOLDER/ for "
                                "a Hugging Face folder"),
                  {"adapter", Option::free, flag(request.exports_adapter),
                   "Write only LoRA's adapters, as PEFT's folder"},
                  accept_option(request.accept),
                  json_option(request.json)}});
}

template <auto Run>
ExitCode with_one_model(const InferenceRequest& request) {
  if (!request.model.ensemble || !request.model.team) return Run(request);
  return refuse(bad_input("--team and --ensemble both choose the model. Keep one."));
}

}  // namespace

Options choice_options(ModelChoice& choice, const char* files) {
  return {
      {"checkpoint", Option::required, text(choice.url, "FILE|RUN_DIR"),
       fmt::format("A checkpoint, a run folder for its best or else newest weights, {}, a Hugging Face "
                   "folder or the sites' exchange, as a path or URL",
                   files)},
      {"best", Option::free, flag(choice.best), "Insist on the run's weights with the best validation loss"},
      {"last", Option::free, flag(choice.last),
       "Use the run's newest weights, even if earlier ones were better"},
      {"team", Option::free, integer(choice.team, "T", 0), "The team whose own model to use",
       "the merged one, or team 0's"},
      exchange_key_option(choice.exchange_key),
      base_option(choice.base),
      tokenizer_option(choice.tokenizer)};
}

Command eval_command() {
  return make_command("eval", "Evaluate a trained model on labelled data",
                      "codistill eval --checkpoint runs/first --data test.h5", eval_options,
                      with_one_model<evaluate>);
}

Command predict_command() {
  return make_command("predict", "Write a trained model's predictions to HDF5 or CSV",
                      "codistill predict --checkpoint runs/first --data new.csv --output predictions.csv",
                      predict_options, with_one_model<predict>);
}

Command export_command() {
  return make_command("export", "Write one team's model as safetensors, ONNX, GGUF or a Hugging Face folder",
                      "codistill export --checkpoint runs/first --output model.safetensors", export_options,
                      [](const InferenceRequest& request) {
                        ModelChoice choice = request.model;
                        if (request.exports_adapter) choice.adapters = ModelChoice::keep;
                        return run_on_first_rank(request.json, [&] {
                          return export_model(choice, request.output, request.accept);
                        });
                      });
}

}  // namespace codistill::app
