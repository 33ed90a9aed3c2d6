#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/inference/confusions.hpp"
#include "codistill/train/inference/residuals.hpp"

namespace codistill {
namespace {

template <class Tally>
CommandResult evaluate_with(Inference& inference) {
  Tally tally(inference);
  double loss = 0;
  inference.for_each_round([&](const Answers& answers) {
    for (const auto& of_rank : from_all(inference.world(), answers.block_losses)) {
      for (const double of_block : of_rank) loss += of_block;
    }
    tally.add(answers);
  });
  loss /= static_cast<double>(inference.rows());

  Json document{{"rows", inference.rows()}, {"loss", loss}, {"accuracy", nullptr}};
  document.update(inference.model_fields());
  std::string text = fmt::format("Scored {}.\n{}: loss {:#.4g}", inference.model().description(),
                                 counted(inference.rows(), "row"), loss);
  tally.conclude(document, text);
  constexpr Index kMostOutputsIndented = 30;  // Or a matrix would take a line for each of its cells.
  return {text, json_text(document, inference.outputs() <= kMostOutputsIndented ? 2 : -1)};
}

}  // namespace

ExitCode evaluate(const InferenceRequest& request) {
  return run_inference(request, true, [](Inference& inference) {
    return inference.classes().empty() ? evaluate_with<Residuals>(inference)
                                       : evaluate_with<Confusions>(inference);
  });
}

}  // namespace codistill
