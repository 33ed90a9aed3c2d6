#pragma once

#include "codistill/compute/convolution.hpp"
#include "codistill/compute/forms.hpp"

namespace codistill::detail {

/// Runs a form and the plain one on small cases. Describes the first difference beyond rounding. It is empty
/// if there is none, or if this GPU lacks the form.
std::string try_out(Form form, DType dtype);

/// The same for the library's three passes of one convolution, which needs only its sizes. `kind` names it in
/// the answer. A pass that the library leaves to the plain form counts as a difference only if `is_required`.
std::string try_convolution(Convolution p, const std::string& kind, bool is_required = false);

}  // namespace codistill::detail
