#include "codistill/comm/agreement.hpp"
#include "model_options.hpp"

namespace codistill::app {

Command predict_command() {
  return {
      "predict", "Write a trained model's predictions to HDF5 or CSV",
      inference_parameters({{"output", Parameter::value, "FILE", "The file to write: NAME.h5 or NAME.csv"}}),
      [](const Settings& settings) {
        InferenceRequest request;
        std::string output;
        const auto error = failure_of([&] {
          request = inference_request(settings);
          output = required_value(settings, "output");
        });
        return error ? refuse(*error) : predict(request, output);
      }};
}

}  // namespace codistill::app
