#pragma once

#include "codistill/run/options/train_options.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

// Defaults that depend on the model or the data, or that earlier releases had otherwise. A run keeps the
// values that it began with.
namespace codistill {

/// A checkpoint's attribute with TrainOptions::defaulted, separated by spaces. Earlier releases lack it.
inline constexpr const char* kDefaultedAttribute = "defaulted";

/// For a config that codistill has written. Earlier releases left out some options that had their default.
void add_omitted_options(Settings& stored);
/// For a checkpoint's config: what a run of those releases did without asking. A new run must not inherit
/// that.
void add_earlier_behaviour(Settings& stored);

/// Whether the model or the data may yet change this option's value.
bool may_adapt(const TrainOptions& options, const std::string& name);

/// Call it before any of the others. `earlier` is empty, or has the attributes of the checkpoint to resume.
/// The values that are taken from there count as given.
void keep_defaults_of_run(const hdf5::Attributes& earlier, TrainOptions& options);

/// For the weights of a Hugging Face or timm model.
void take_fine_tuning_defaults(TrainOptions& options);

/// For a language model that starts from random weights. A note says why it does not get Muon.
void choose_optimizer_of_new_model(Index tokens_of_batch, TrainOptions& options,
                                   std::vector<std::string>& notes);

/// For a run whose length is not given. The arguments are those of ChooseValidation.
void choose_length(Index most_rows, Index batch_size, Index fewest_rows, bool has_split,
                   TrainOptions& options);

}  // namespace codistill
