#include <unistd.h>

#include "codistill/core/clock.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/memory_budget.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/formats/tokens/text_blocks.hpp"
#include "codistill/infer/generator.hpp"
#include "codistill/infer/text_commands.hpp"
#include "codistill/run/options/conflicts.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/text/unicode.hpp"

namespace codistill {
namespace {

void check_request(const GenerateRequest& request) {
  refuse_if(request.prompt.has_value() != request.data.empty(),
            "give either --prompt TEXT, or --data FILE.jsonl with --output.");
  refuse_if(request.data.empty() != request.output.empty(),
            "--data and --output go together. Give both, or --prompt alone.");
  refuse_if(!request.system.empty() && !request.chat,
            "--system is a message of the chat format. Add --chat.");
  refuse_if(request.sampling.top_p > 1, "--top-p is a share of the probability, so it must be at most 1.");
  refuse_if(request.sampling.temperature == 0 && (request.sampling.top_k > 0 || request.sampling.top_p < 1),
            "--top-k and --top-p limit a random choice, but without a --temperature there is none. Add one, "
            "such as 0.7.");
}

/// The prompts as tokens, and the lines that they came from.
struct Prompts {
  Prompts(const GenerateRequest& request, const SavedModel& model) {
    const TextFormat& text = *model.data.tokens.text;
    const Index vocabulary = model.data.tokens.vocabulary;
    if (text.has_tokenizer() ? text.tokenizer().size() > vocabulary : vocabulary != 256) {
      throw bad_input("{} has a vocabulary of {}, but {}. Name its tokenizer with --tokenizer.",
                      model.description(), format_count(vocabulary),
                      text.has_tokenizer() ? "the tokenizer has " + format_count(text.tokenizer().size())
                                           : "no tokenizer.json");
    }
    DocumentEncoder encoder(text);
    const auto add = [&](Document document) {
      if (request.chat && document.form != Document::chat)
        document = {.form = Document::chat, .messages = {{"user", document.prompt + document.answer}}};
      if (!request.system.empty() && document.messages.front().role != "system")
        document.messages.insert(document.messages.begin(), {"system", request.system});
      const Index size = std::ssize(tokens.emplace_back(encoder.encode_prompt(document)));
      if (size == 0) throw bad_input("the prompt is empty, and the tokenizer has no start token.");
      if (size > positions_of(model))
        throw bad_input("the prompt has {}, but the model has only {}.", counted(size, "token"),
                        counted(positions_of(model), "position"));
      longest = std::max(longest, size);
    };
    if (request.prompt) {
      add({.form = Document::completion,
           .prompt = TextDecoder("--prompt", request.source.encoding).decode(*request.prompt)});
      return;
    }
    if (const auto found = status_of_data(request.data); !found || found->is_folder)
      throw bad_input("--data must be one JSONL file, but is {}.", request.data);
    const LocalCopy file{Location(request.data)};
    TextBlocks blocks(file.path(), file.url(), request.source.encoding);
    while (const auto block = blocks.next()) {
      for_each_document(*block, file.url(), true, [&](const Document& document, Index line) {
        add(document);
        lines.push_back(line);
      });
    }
    if (tokens.empty()) throw bad_input("{} has no prompt.", file.url());
  }

  static Index positions_of(const SavedModel& model) {
    const ModelSpec& spec = model.specs.front();
    return spec.size(spec.value("max-context").empty() ? "context" : "max-context");
  }

  std::vector<std::vector<Token>> tokens;
  std::vector<Index> lines;
  Index longest = 0;
};

/// A byte that is part of no letter becomes U+FFFD.
std::string valid_text(const std::string& bytes) { return Json::parse(json_text(bytes)); }

/// Writes each letter as soon as its last byte has come.
class TextStream {
 public:
  void add(std::string_view bytes) {
    pending_ += bytes;
    write(pending_.size() - unicode::unfinished_bytes(pending_));
  }
  void finish() { write(pending_.size()); }

 private:
  void write(std::size_t size) {
    std::string text = valid_text(pending_.substr(0, size));
    pending_.erase(0, size);
    // A model must not be able to drive the terminal.
    if (is_terminal_)
      std::erase_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
    Console(true).write(text);
  }

  std::string pending_;
  bool is_terminal_ = isatty(STDOUT_FILENO) == 1;
};

Json fields_of(const Continuation& result, const Tokenizer& tokenizer) {
  std::string text;
  for (const Token token : result.tokens) text += tokenizer.decode(token);
  return {
      {"text", text}, {"tokens", result.tokens}, {"finish_reason", result.has_stopped ? "stop" : "length"}};
}

/// A stop token takes a step too.
Index steps_of(const Continuation& result) {
  return std::ssize(result.tokens) + (result.has_stopped ? 1 : 0);
}

CommandResult continue_prompt(Generator& generator, const Prompts& prompts, const Tokenizer& tokenizer,
                              bool streams) {
  TextStream stream;
  const Stopwatch time;
  const Continuation result = generator
                                  .run(prompts.tokens, 0,
                                       [&](Token token) {
                                         if (streams) stream.add(tokenizer.decode(token));
                                       })
                                  .front();
  stream.finish();
  Json document = fields_of(result, tokenizer);
  document.update({{"prompt_tokens", prompts.longest},
                   {"tokens_per_second", static_cast<double>(steps_of(result)) / time.seconds()}});
  return {"", json_text(document)};
}

CommandResult answer_file(Generator& generator, const Prompts& prompts, const Tokenizer& tokenizer,
                          Index slots, const OutputFile& output) {
  const Index count = std::ssize(prompts.tokens);
  Index steps = 0;
  const Stopwatch time;
  Stopwatch since_line;
  output.write([&](const OpenFile& file) {
    for (const Range some : Range{0, count}.blocks(slots)) {
      Index number = some.first;
      for (const Continuation& result :
           generator.run(std::span(prompts.tokens).subspan(some.first, some.count), some.first)) {
        Json line{{"line", prompts.lines[number++]}};
        line.update(fields_of(result, tokenizer));
        file.write(json_text(line) + '\n');
        steps += steps_of(result);
      }
      if (since_line.seconds() < 30) continue;
      since_line.lap();
      Console(true).info("prompt {} of {}", format_count(some.end()), format_count(count));
    }
  });
  const double speed = static_cast<double>(steps) / time.seconds();
  return {fmt::format("Wrote {}: {}, at {:.0f} tokens a second.", printable(output.path()),
                      counted(count, "answer"), speed),
          json_text({{"output", output.path()}, {"rows", count}, {"tokens_per_second", speed}}, 2)};
}

}  // namespace

CommandResult generate(const GenerateRequest& request) {
  check_request(request);
  const Console console(true);
  SavedModel saved = open_model(request.model, console);
  if (!saved.data.tokens)
    throw bad_input("{} is no language model, so it cannot generate text.", saved.description());
  const Prompts prompts(request, saved);
  std::optional<OutputFile> output;
  std::vector<std::string> inputs = saved.files();
  inputs.push_back(request.data);
  if (!request.output.empty()) output.emplace(request.output, inputs);

  const Device device;
  require_precision(request.precision);
  if (const auto warning = slow_precision_warning(request.precision)) console.warn("{}", *warning);
  const ScopedMathMode math({.allows_tf32 = request.precision == Precision::tf32});
  const std::shared_ptr<const TextFormat> text = saved.data.tokens.text;
  const Index length =
      std::min(Prompts::positions_of(saved), divide_up(prompts.longest + request.max_tokens, 16) * 16);
  saved.set_context(length);
  const Model model(saved.specs.front().build({request.precision}));
  const Index slots = std::min(request.batch_size, std::ssize(prompts.tokens));

  const double available =
      backend::free_gpu_memory().value_or(std::min(available_node_memory(), available_process_memory()));
  MemoryBudget budget({available, available_node_memory()});
  const Weights weights(model);
  Generator generator(weights, {slots, request.max_tokens, text->stop_tokens(), request.sampling});
  if (!budget.fits()) {
    throw bad_input(
        "the model and its cache need about {} of memory, but there is {}. Lower --max-tokens or "
        "--batch-size, or pass --precision bf16.",
        format_bytes(budget.needed().device), format_bytes(available));
  }
  budget.commit();
  const StoredWeights& stored = saved.weights.front();
  load_weights(stored, match_tensors(stored, saved.specs.front(), model), weights, console);
  return output ? answer_file(generator, prompts, text->tokenizer(), slots, *output)
                : continue_prompt(generator, prompts, text->tokenizer(), !request.json);
}

}  // namespace codistill
