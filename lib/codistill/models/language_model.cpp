#include "codistill/models/language_model.hpp"

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

Options LanguageModelConfig::options() {
  using namespace values;
  return {{"layers", Option::fixed, integer(layers, "N", 1, 1000),
           "For a language model: the number of transformer blocks"},
          {"width", Option::fixed, integer(width, "N", 1, kLargestModelSize),
           "For a language model: the size of the embeddings"},
          {"heads", Option::fixed, integer(heads, "N", 1, kLargestModelSize),
           "For a language model: the attention heads, which must divide the width"},
          {"context", Option::fixed, integer(context, "N", 1, kLargestModelSize),
           "For a language model: the most tokens in a sample"},
          {"max-context", Option::fixed, integer(max_context, "N", 1, 16 * kLargestModelSize),
           "For a language model: the positions that it has", "--context"},
          {"vocabulary", Option::fixed, integer(vocabulary, "N", 2, kLargestModelSize),
           "For a language model: the number of different tokens", "the tokenizer's, or 256"},
          {"lora", Option::fixed, integer(lora, "RANK", 1, 4096),
           "For a language model: train only LoRA adapters of this rank, on all linear layers but the head",
           "none"},
          {"lora-alpha", Option::fixed, real(lora_alpha, "A", kPositive),
           "The adapters' products are scaled by A / RANK", "2 x RANK"}};
}

void LanguageModelConfig::check(bool must_divide_width) const {
  if (must_divide_width && width % heads != 0)
    throw bad_input("--width {} cannot be divided among {}. Choose a number of --heads that divides it.",
                    width, counted(heads, "head"));
  if (context > longest_context())
    throw bad_input("--context is {}, but the model has only {}. Pass at most that.", context,
                    counted(longest_context(), "position"));
  if (lora_alpha && !lora)
    throw bad_input("--lora-alpha scales the adapters of --lora. Add that, or drop it.");
}

void take_hub_setting(const std::string& key, const std::string& value, const std::string& option,
                      Options all, const std::string& source, Settings& settings) {
  std::ranges::find(all, option, &Option::name)->name = key;
  read_settings({{key, settings[option] = {value}}}, all, source);
}

}  // namespace codistill
