#pragma once

#include "codistill/compute/forms.hpp"

namespace codistill::detail {

/// Runs a form and the plain one on small cases. Describes the first difference beyond rounding. It is empty
/// if there is none, or if this GPU lacks the form.
std::string try_out(Form form, DType dtype);

}  // namespace codistill::detail
