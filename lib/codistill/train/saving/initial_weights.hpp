#pragma once

#include "codistill/model/layout.hpp"
#include "codistill/train/loading/training_data.hpp"

namespace codistill {

/// Collective over the training ranks: reads this team's weights from the file of --init-from.
void read_initial_weights(const Context& context, const TrainingData& data, const TeamGroups& groups,
                          const Layout& layout, Floats weights);

}  // namespace codistill
