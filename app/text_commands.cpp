// The commands for language models: generate and tokenize.
#include "codistill/infer/text_commands.hpp"

#include "command.hpp"

namespace codistill::app {
namespace {

using namespace values;

Option encoding_option(SourceOptions& source) {
  const Options all = options_of(source);
  return *std::ranges::find(all, "encoding", &Option::name);
}

Options generate_options(GenerateRequest& request) {
  const OptionValue prompt{.form = OptionValue::Form::text,
                           .placeholder = "TEXT",
                           .read = [&request](const std::string& given) { request.prompt = given; },
                           .show = [] { return std::vector<std::string>(); }};
  SamplingOptions& sampling = request.sampling;
  const Options own{{"prompt", Option::free, prompt, "The text to continue"},
                    {"data", Option::free, text(request.data, "FILE"),
                     "A JSONL file with a prompt, a text or messages on each line"},
                    {"output", Option::free, text(request.output, "FILE"),
                     "With --data, the JSONL file to write the answers to"},
                    encoding_option(request.source),
                    {"chat", Option::free, flag(request.chat),
                     "Take each prompt as a user's message in the model's chat format"},
                    {"system", Option::free, text(request.system, "TEXT"), "With --chat, the system message",
                     "the template's"},
                    {"max-tokens", Option::free, integer(request.max_tokens, "N", 1),
                     "The most new tokens for each prompt"},
                    {"temperature", Option::free, real(sampling.temperature, "T", kNotNegative),
                     "Temperature of the sampling; 0 takes the likeliest token"},
                    {"top-k", Option::free, integer(sampling.top_k, "K", 0),
                     "Sample among the K likeliest tokens; 0 keeps all"},
                    {"top-p", Option::free, real(sampling.top_p, "P", kPositive),
                     "Sample among the likeliest tokens that have this probability together"},
                    {"seed", Option::free, integer(sampling.seed, "N", 0, std::numeric_limits<Index>::max()),
                     "Seed of the sampling"},
                    {"batch-size", Option::free, integer(request.batch_size, "N", 1, 256),
                     "With --data, the prompts that are continued at once"},
                    precision_option(request.precision),
                    json_option(request.json)};
  return joined({choice_options(request.model, "a safetensors file"), own});
}

Options tokenize_options(TokenizeRequest& request) {
  return {{"model", Option::free, path(request.model, "PATH"),
           "The model whose tokenizer to use: a Hugging Face folder, a run folder or a checkpoint"},
          {"tokenizer", Option::free, path(request.tokenizer, "PATH"), "Or a tokenizer.json, or its folder"},
          {"data", Option::required, text(request.source.path, "PATH"), "Text or JSONL, as train reads it"},
          {"output", Option::free, text(request.output, "FILE"), "The NAME.npy to write the tokens to",
           "show the first samples"},
          encoding_option(request.source),
          accept_option(request.source.accept),
          json_option(request.json)};
}

}  // namespace

Command generate_command() {
  return make_command("generate", "Continue a text, or answer prompts, with a language model",
                      "codistill generate --checkpoint runs/tuned --chat --prompt 'Who was Job?'",
                      generate_options, [](const GenerateRequest& request) {
                        return run_on_first_rank(request.json, [&] { return generate(request); });
                      });
}

Command tokenize_command() {
  return make_command("tokenize", "Show or write the tokens that a language model makes of a text",
                      "codistill tokenize --model ./SmolLM2-135M-Instruct --data chats.jsonl",
                      tokenize_options, [](const TokenizeRequest& request) {
                        return run_on_first_rank(request.json, [&] { return tokenize(request); });
                      });
}

}  // namespace codistill::app
