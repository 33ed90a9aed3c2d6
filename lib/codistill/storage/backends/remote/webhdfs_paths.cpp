#include "codistill/storage/backends/remote/webhdfs_paths.hpp"

#include "codistill/core/system.hpp"
#include "codistill/storage/backends/remote/http.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

bool holds(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

/// What the name of a probe needs, to be misread whenever this path is.
std::string marks_like(const std::string& path) {
  return std::string(holds(path, "%") ? "%41" : "") + (holds(path, "+") ? "+" : "");
}

std::string encoded_path(const std::string& path, bool twice) {
  return percent_encoded(twice ? percent_encoded(path, "/") : path, "/");
}

RequestFailure misread_by(const char* server, const std::string& path) {
  const char* marks = !holds(path, "+") ? "\"%\"" : holds(path, "%") ? "\"%\" or \"+\"" : "\"+\"";
  return {fmt::format("the {} may take a path with {} for that of another file. Use a path without it",
                      server, marks),
          false};
}

}  // namespace

WebHdfsPaths::Echo WebHdfsPaths::probe(const std::string& root, const std::string& marks, bool encoded_twice,
                                       const std::string& query) {
  const std::string key = root + encoded_path(marks, encoded_twice);
  if (const auto known = echoes_.find(key); known != echoes_.end()) return known->second;
  const std::string start = ".codistill-probe-" + unique_token();
  const std::string name = start + marks + "-end";
  const std::string body = get_(root + encoded_path(name, encoded_twice) + query);
  return echoes_[key] = holds(body, name) ? Echo::intact : holds(body, start) ? Echo::changed : Echo::none;
}

// A gateway may hide the error. It then gets the benefit of the doubt for "+", which few servers misread.
void WebHdfsPaths::check_name_node(const std::string& path, const std::string& root,
                                   const std::string& query) {
  const std::string marks = marks_like(path);
  if (marks.empty()) return;
  const Echo echo = probe(root, marks, false, query);
  if (echo == Echo::changed || (echo == Echo::none && holds(path, "%"))) throw misread_by("name node", path);
}

std::string WebHdfsPaths::data_node_url(const std::string& path, const std::string& redirect) {
  constexpr std::string_view kPrefix = "/webhdfs/v1/";
  const std::string marks = marks_like(path);
  if (marks.empty()) return redirect;
  const auto prefix = redirect.find(kPrefix);
  const auto question = redirect.find('?');
  if (prefix < question && question != std::string::npos) {
    const std::string root = redirect.substr(0, prefix + kPrefix.size());
    const std::string query = redirect.substr(question);
    // A router may have put another folder in front.
    const std::string target = percent_decoded(redirect.substr(root.size(), question - root.size()));
    if (!target.ends_with(path.substr(path.find_first_of("%+")))) throw misread_by("name node", path);

    constexpr std::string_view kCreate = "op=CREATE";
    std::string reading = query;
    if (holds(reading, kCreate)) reading.replace(reading.find(kCreate), kCreate.size(), "op=OPEN");
    for (const bool twice : {false, true}) {
      if (probe(root, marks, twice, reading) != Echo::intact) continue;
      return fmt::format("{}{}{}", root, encoded_path(target, twice), query);
    }
    if (probe(root, marks, false, reading) == Echo::changed) throw misread_by("data node", path);
  }
  if (holds(path, "%")) throw misread_by("data node", path);
  return redirect;
}

}  // namespace codistill
