#pragma once

#include <memory>

#include "codistill/data/row_list.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

enum class Residence { device, host };

/// A table's features, wherever they are kept. Bytes stay bytes until a batch is gathered.
class FeatureStore {
 public:
  virtual ~FeatureStore() = default;
  virtual void gather(Rows rows, ConstFloats offset, ConstFloats scale, Floats out) = 0;
};

/// Takes the features out of the table.
std::unique_ptr<FeatureStore> make_feature_store(Table& table, Residence residence);

}  // namespace codistill
