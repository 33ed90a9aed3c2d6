#include <fnmatch.h>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/nn/passes.hpp"

namespace codistill {
namespace {

bool is_named_by(const std::string& pattern, const std::string& name) {
  return name == pattern || name.starts_with(pattern + ".") || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

std::vector<bool> match_frozen(const std::vector<std::string>& patterns,
                               const std::vector<std::string>& names) {
  std::vector<bool> is_frozen(names.size());
  for (const std::string& pattern : patterns) {
    bool has_matched = false;
    // Wildcards stand for modules only where they fit no tensor, so that "*.weight" means just those.
    for (const std::string& tried : {pattern, pattern + ".*"}) {
      if (has_matched) break;
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (is_named_by(tried, names[i])) is_frozen[i] = has_matched = true;
      }
    }
    if (!has_matched) {
      throw bad_input("--freeze names {}, but no weight or module has that name. The weights are {}",
                      excerpt(pattern), format_list(names, 6));
    }
  }
  return is_frozen;
}

void freeze(Graph& graph, const std::vector<std::string>& patterns) {
  std::vector<Parameter>& parameters = graph.parameters();
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  std::vector<bool> is_frozen = match_frozen(patterns, names);

  for (const Graph::Node& node : graph.nodes()) {
    std::vector<int> statistics = node.parameters;
    std::erase_if(statistics,
                  [&](int number) { return number < 0 || parameters[number].role != Parameter::statistic; });
    if (std::ranges::none_of(statistics, [&](int number) -> bool { return is_frozen[number]; })) continue;
    node.op->freeze_statistics();
    for (const int number : statistics) is_frozen[number] = true;
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (is_frozen[i]) parameters[i].freeze();
  }
}

}  // namespace codistill
