#pragma once

#include <functional>
#include <map>
#include <string>

namespace codistill {

/// Keeps a "%" or "+" in a path from leading to another file. Some name nodes and data nodes decode a path
/// twice, or take "+" for a space, and no answer tells their version. So each server is asked once for a file
/// with such a name that does not exist: its error shows the name as it has understood it.
class WebHdfsPaths {
 public:
  /// GETs a URL, and returns the response's body.
  using Get = std::function<std::string(const std::string& url)>;
  explicit WebHdfsPaths(Get get) : get_(std::move(get)) {}

  /// Throws a RequestFailure if the name node would misread the path. `root` is its URL up to the path, and
  /// `query` is that of a GETFILESTATUS.
  void check_name_node(const std::string& path, const std::string& root, const std::string& query);

  /// The URL to which the name node has redirected, encoded so that the data node reads `path` in it.
  std::string data_node_url(const std::string& path, const std::string& redirect);

 private:
  enum class Echo { intact, changed, none };
  Echo probe(const std::string& root, const std::string& marks, bool encoded_twice, const std::string& query);

  Get get_;
  std::map<std::string, Echo> echoes_;
};

}  // namespace codistill
