#pragma once

#include "codistill/train/plan.hpp"

namespace codistill {

/// Says what is about to run: ranks, teams, device, transport, matrix library, data, model and length.
/// All ranks call it.
void print_banner(const Context& context, const Plan& plan, const TrainingData& data);

}  // namespace codistill
