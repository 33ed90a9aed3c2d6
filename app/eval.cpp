#include "codistill/comm/agreement.hpp"
#include "model_options.hpp"

namespace codistill::app {

Command eval_command() {
  return {"eval", "Score a trained model on labelled data", inference_parameters({}),
          [](const Settings& settings) {
            InferenceRequest request;
            const auto error = failure_of([&] { request = inference_request(settings); });
            return error ? refuse(*error) : evaluate(request);
          }};
}

}  // namespace codistill::app
