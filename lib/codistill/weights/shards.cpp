#include "codistill/weights/shards.hpp"

#include <set>

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/storage/safetensors.hpp"

namespace codistill {

StoredWeights open_safetensors(const std::shared_ptr<InputFile>& input, const std::string& url) {
  const safetensors::ReadBytes read = [input](Range bytes) { return input->text_at(bytes); };
  safetensors::Header header = safetensors::read_header(read, input->size(), url);
  StoredWeights stored{{url, {}, std::move(header.metadata)}};
  std::map<std::string, safetensors::Entry> tensors;
  for (const safetensors::Entry& tensor : header.tensors) {
    stored.tensors.push_back({tensor.name, tensor.shape});
    tensors[tensor.name] = tensor;
  }
  stored.read = [read, tensors = std::move(tensors)](const std::string& name, Range elements) {
    return safetensors::read_values(read, tensors.at(name), elements);
  };
  return stored;
}

StoredWeights open_shards(const Location& index) {
  const SortedJson document = SortedJson::parse(hub::read_config(index), nullptr, false);
  if (!document.contains("weight_map") || !document["weight_map"].is_object())
    throw bad_input("{} is no JSON object with a weight_map. Save or download it again.", index.url());
  const SortedJson& shard_of = document["weight_map"];
  std::set<std::string> names;
  for (const auto& [tensor, shard] : shard_of.items()) names.insert(text_in(shard_of, tensor.c_str()));

  StoredWeights all{{index.url()}};
  std::map<std::string, std::shared_ptr<const StoredWeights>> holders;
  for (const std::string& name : names) {
    // An index must not be able to choose a file outside its folder.
    if (name.empty() || name.find('/') != std::string::npos || !(index.parent() / name).exists())
      throw bad_input("{} lists the shard {}, which is not in its folder. Download that file too.",
                      index.url(), excerpt(name));
    const Location file = index.parent() / name;
    const auto shard = std::make_shared<const StoredWeights>(open_safetensors(file.open(), file.url()));
    for (const TensorSpec& tensor : shard->tensors) {
      if (text_in(shard_of, tensor.name.c_str()) != name) continue;
      all.tensors.push_back(tensor);
      holders[tensor.name] = shard;
    }
  }
  all.read = [holders = std::move(holders)](const std::string& name, Range elements) {
    return holders.at(name)->read(name, elements);
  };
  return all;
}

StoredWeights renamed(const StoredWeights& stored,
                      const std::function<std::string(const std::string&)>& new_name) {
  StoredWeights result = stored;
  result.tensors = {};
  TensorNames old_names;
  for (const TensorSpec& tensor : stored.tensors) {
    result.tensors.push_back({new_name(tensor.name), tensor.shape});
    old_names[new_name(tensor.name)] = tensor.name;
  }
  result.read = [read = stored.read, old_names = std::move(old_names)](
                    const std::string& name, Range elements) { return read(old_names.at(name), elements); };
  return result;
}

}  // namespace codistill
