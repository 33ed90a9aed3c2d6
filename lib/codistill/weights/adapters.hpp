#pragma once

#include "codistill/weights/saved_model.hpp"

// LoRA's adapters in files: PEFT's folder, their base, and the model that the two make together.
namespace codistill {

/// What PEFT puts before the model's own name for a tensor.
constexpr std::string_view kPeftPrefix = "base_model.model.";
/// In the metadata of an adapter that we have exported.
constexpr const char* kBaseHashKey = "base_hash";

/// Reads the folder's adapter_config.json. A variant of LoRA that we do not compute is bad input.
StoredWeights as_peft_adapter(const StoredWeights& stored, const Location& folder);
std::string format_peft_config(const StoredWeights& adapter, const ModelSpec& spec);

/// Throws for an adapter that the model has no place for. Those that are absent are as good as 0.
void require_fitting_adapters(const StoredWeights& adapter, const ModelSpec& spec);

/// The first of these that exists. `needed_by` names the adapters in an error.
SavedModel open_base(const std::vector<std::string>& urls, const std::string& needed_by);

/// Reads all of a base for the model of `spec`, and returns its hash. That does not depend on how it is
/// stored. Another hash than `expected` is bad input, unless that is empty.
std::string read_base(const SavedModel& base, const ModelSpec& spec, const std::string& expected,
                      const BaseWeights* to = nullptr);

/// The weights W + scale · B A, which are computed as they are read. The base is at `base_url` if that is not
/// empty, and otherwise where the adapter says.
StoredWeights merged_with_base(const StoredWeights& adapter, const ModelSpec& spec,
                               const std::string& base_url);

/// For kBasesAttribute.
std::string format_bases(const std::vector<BaseReference>& of_teams);
/// Empty for a team without one.
BaseReference base_in(const std::string& bases, int team);

}  // namespace codistill
