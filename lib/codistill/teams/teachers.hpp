#pragma once

#include "codistill/compute/loss_kernels.hpp"
#include "codistill/nn/network.hpp"

namespace codistill {

/// Column c of the result is column source[c] times scale[c], plus shift[c].
struct ColumnMap {
  std::vector<Index> source;
  std::vector<float> scale, shift;

  void add(Index from, double factor = 1, double term = 0);
  bool changes(Index width) const;
};

/// The models of --teacher, and how they fit the student's data. It holds no device memory.
struct TeacherSetup {
  struct Teacher {
    Range models;       ///< Several are an ensemble.
    ColumnMap inputs;   ///< From the student's normalised inputs to the teacher's.
    ColumnMap outputs;  ///< From the teacher's order of classes, or scale of targets, to the student's.
  };

  std::vector<Model> models;
  std::vector<Teacher> teachers;
  Index vocabulary = 0;  ///< The student's, if it is a language model. A teacher's may be padded otherwise.
};

/// Runs frozen models on the student's batches, as in evaluation.
class Teachers {
 public:
  /// The setup must outlive it. The student has `input_size` values in a sample.
  Teachers(const TeacherSetup& setup, Index input_size, BatchLimit limit);

  /// For the caller to fill.
  const Weights& weights_of(Index model) const { return weights_[model]; }

  /// Before the student runs on a micro-batch.
  void start_batch(const Batch& batch);
  /// Adds their outputs for a chunk of the student's, of `size` values, to those of the other teams.
  void add_outputs(Range rows, Index size, TeacherOutputs& all);

 private:
  /// A ColumnMap on the device, with a buffer for the rows on the teacher's side of it. It is empty where it
  /// would change nothing.
  struct Mapping {
    Mapping(const ColumnMap& map, Index row_width, Index max_rows);
    void apply(ConstFloats from, Floats to) const { map_columns(from, width, source, scale, shift, to); }

    Index width;
    DeviceBuffer<Index> source;
    DeviceBuffer<float> scale, shift, rows;
  };

  /// For a teacher of another vocabulary than the student's.
  void write_shared_columns(Index model, Range rows, Floats outputs);

  const TeacherSetup& setup_;
  Index max_rows_;

  std::vector<Network> networks_;
  std::vector<Weights> weights_;
  std::vector<Mapping> inputs_, classes_;  ///< For each teacher.
  DeviceBuffer<float> ensemble_sizes_;
  DeviceBuffer<float> outputs_;     ///< [models, a chunk of outputs]
  DeviceBuffer<float> own_logits_;  ///< A chunk of such a teacher.
};

}  // namespace codistill
