#pragma once

#include "codistill/data/loading/training_data.hpp"
#include "codistill/run/options/train_options.hpp"
#include "codistill/sites/founding.hpp"

namespace codistill {

/// Collective. Loads a run's data, and settles the defaults that depend on it, on the first weights, or on
/// the checkpoint whose attributes rank 0 has as `earlier`. Afterwards the options record what was decided.
/// `sites` is null for a job that is none.
TrainingData load_run_data(Job& job, const JobDevice& device, const Topology& topology, InputNeeds needs,
                           const hdf5::Attributes& earlier, TrainOptions& options, Founding* sites);

}  // namespace codistill
