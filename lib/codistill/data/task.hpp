#pragma once

namespace codistill {

enum class Task { automatic, classify, regress };

}  // namespace codistill
