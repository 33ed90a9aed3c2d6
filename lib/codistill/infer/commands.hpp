#pragma once

#include "codistill/weights/saved_model.hpp"

namespace codistill {

/// What `eval` and `predict` are asked. Empty source options stand for those of the run.
struct InferenceRequest : SourceOptions {
  ModelChoice model;
  std::string data;
  std::string output;  ///< Only for `predict`.
  bool exports_adapter = false;
  std::optional<Index> context;  ///< For a language model.
  std::optional<Index> ignore_index;
  TaskKind task = TaskKind::automatic;    ///< For an ONNX file that records none.
  std::optional<double> data_memory;      ///< Bytes on each node.
  Precision precision = Precision::fp32;  ///< Whatever the run was trained in.
  double timeout = 60;
  bool json = false;
};

/// Each is all of its command, from starting MPI to ending it. Errors are printed once.
ExitCode evaluate(const InferenceRequest& request);
ExitCode predict(const InferenceRequest& request);

}  // namespace codistill
