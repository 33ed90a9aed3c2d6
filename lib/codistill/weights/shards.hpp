#pragma once

#include "codistill/weights/stored_weights.hpp"

namespace codistill {

StoredWeights open_safetensors(const std::shared_ptr<InputFile>& input, const std::string& url);

/// The tensors of all files that a folder's model.safetensors.index.json lists.
StoredWeights open_shards(const Location& index);

/// The same tensors under other names.
StoredWeights renamed(const StoredWeights& stored,
                      const std::function<std::string(const std::string&)>& new_name);

}  // namespace codistill
