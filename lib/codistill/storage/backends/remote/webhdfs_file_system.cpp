#include "codistill/storage/backends/remote/remote_file_system.hpp"
#include "codistill/storage/backends/remote/webhdfs_client.hpp"
#include "codistill/storage/backends/remote/webhdfs_quota.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/leftovers.hpp"

namespace codistill {
namespace {

using nlohmann::json;

FileInfo entry_of(const json& status) {
  return {status.value("pathSuffix", ""), status.at("type") == "DIRECTORY",
          std::max<Index>(0, status.at("length").get<Index>()),
          status.at("modificationTime").get<double>() / 1000};
}

class WebHdfsFileSystem final : public FileSystem, public std::enable_shared_from_this<WebHdfsFileSystem> {
 public:
  WebHdfsFileSystem(bool with_tls, const std::string& authority)
      : root_((with_tls ? "swebhdfs://" : "webhdfs://") + authority), client_(with_tls, authority) {}

  std::string url_of(const std::string& path) const override { return joined(root_, path); }

  std::optional<FileInfo> status(const std::string& path) override {
    return retrying("reach", path, [&] { return status_once(path); });
  }

  std::vector<FileInfo> list(const std::string& path) override {
    std::vector<FileInfo> entries;
    for (std::string last;;) {
      const auto [page, has_more] = retrying("list", path, [&] { return page_after(path, last); });
      std::ranges::copy_if(page, std::back_inserter(entries),
                           [](const FileInfo& entry) { return is_entry_name(entry.name); });
      if (!has_more) return entries;
      if (page.empty() || std::exchange(last, page.back().name) == page.back().name) {
        throw storage_error("cannot list {}: the server does not say where the listing goes on.",
                            url_of(path));
      }
    }
  }

  std::unique_ptr<InputFile> open(const std::string& path) override {
    const auto opened = status(path);
    const auto fetch = [self = shared_from_this(), path, opened](Index offset, std::span<std::byte> to) {
      self->retrying("read", path, [&] {
        self->client_.attempt(
            {.method = "GET",
             .operation = "OPEN",
             .path = path,
             .query = {{"offset", std::to_string(offset)}, {"length", std::to_string(to.size())}},
             .sink = to});
      });
      const auto now = self->status(path);
      if (now && (now->modified != opened->modified || now->bytes != opened->bytes)) {
        throw storage_error("cannot read {}: it was replaced while it was being read.", self->url_of(path));
      }
    };
    return std::make_unique<RemoteInput>(url_of(path), opened, fetch);
  }

  void write(const std::string& path, InputFile& content) override {
    // RENAME would move the file into it.
    if (status(path).value_or(FileInfo{}).is_folder) {
      throw storage_error("cannot write {}: it is a folder.", url_of(path));
    }
    const std::string temporary = retrying("write", path, [&] { return upload_beside(path, content); });
    discarding_on_failure(temporary, [&] { move(temporary, path); });
  }

  // CREATE without overwriting would leave a broken upload under the name.
  bool create(const std::string& path, InputFile& content) override {
    const std::string temporary = retrying("create", path, [&] { return upload_beside(path, content); });
    bool is_new = false;
    discarding_on_failure(temporary, [&] {
      is_new = retrying("create", path, [&] {
        const json answer = client_.attempt({.method = "PUT",
                                             .operation = "RENAME",
                                             .path = temporary,
                                             .query = {{"destination", "/" + path}},
                                             .tolerated = 404});
        if (!answer.is_null() && answer.value("boolean", true)) return true;
        if (status_once(path)) return false;
        throw RequestFailure("the server refused, and gave no reason", false);
      });
    });
    if (!is_new) remove(temporary, false);
    return is_new;
  }

  void make_folders(const std::string& path) override {
    retrying("create the folder", path, [&] { require_true(client_.attempt({"PUT", "MKDIRS", path})); });
  }

  void rename(const std::string& from, const std::string& to) override {
    make_folders(parent_of("/" + to).substr(1));
    move(from, to);
  }

  void remove(const std::string& path, bool /*is_folder*/) override {
    retrying("remove", path, [&] { client_.attempt({"DELETE", "DELETE", path}); });
  }

 private:
  template <class Attempt>
  std::invoke_result_t<Attempt> retrying(const char* action, const std::string& path, Attempt attempt) {
    return client_.http().retrying(fmt::format("{} {}", action, url_of(path)), [&] {
      try {
        return attempt();
      } catch (const json::exception&) {
        throw RequestFailure("the server's answer lacks a field of WebHDFS", false);
      }
    });
  }

  static void require_true(const json& answer) {
    if (!answer.value("boolean", true)) throw RequestFailure("the server refused, and gave no reason", false);
  }

  std::optional<FileInfo> status_once(const std::string& path) {
    const json answer =
        client_.attempt({.method = "GET", .operation = "GETFILESTATUS", .path = path, .tolerated = 404});
    return answer.is_null() ? std::nullopt : std::optional(entry_of(answer.at("FileStatus")));
  }

  /// And whether more follow.
  std::pair<std::vector<FileInfo>, bool> page_after(const std::string& path, const std::string& last) {
    WebHdfsCall call{.method = "GET", .operation = "LISTSTATUS_BATCH", .path = path, .tolerated = 404};
    if (!last.empty()) call.query["startAfter"] = last;
    json answer;
    try {
      answer = client_.attempt(call);
    } catch (const RequestFailure& failure) {
      if (failure.may_pass || !last.empty()) throw;
      call.operation = "LISTSTATUS";  // All that older servers and some gateways know.
      answer = client_.attempt(call);
    }
    if (answer.is_null()) return {};
    const bool is_paged = answer.contains("DirectoryListing");
    const json& listing = is_paged ? answer.at("DirectoryListing").at("partialListing") : answer;
    std::vector<FileInfo> page;
    for (const json& status : listing.at("FileStatuses").at("FileStatus")) page.push_back(entry_of(status));
    return {page, is_paged && answer.at("DirectoryListing").at("remainingEntries").get<Index>() > 0};
  }

  /// Each attempt takes a new name, because the data node of a broken one may still hold the old.
  std::string upload_beside(const std::string& path, InputFile& content) {
    std::string temporary = owned_temporary_name_for(path);
    discarding_on_failure(temporary, [&] {
      client_.attempt({.method = "PUT", .operation = "CREATE", .path = temporary, .content = &content});
      const auto stored = status_once(temporary);
      if (stored && stored->bytes == content.size()) return;
      require_room_in_quotas(client_, temporary);
      throw RequestFailure("only a part arrived. Check the folder's quota and the data nodes' disks", true);
    });
    return temporary;
  }

  void discarding_on_failure(const std::string& temporary, const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      client_.http().briefly([&] { remove(temporary, false); });
      throw;
    }
  }

  void move(const std::string& from, const std::string& to) {
    retrying("write", to, [&] {
      const WebHdfsCall call{.method = "PUT",
                             .operation = "RENAME",
                             .path = from,
                             .query = {{"destination", "/" + to}, {"renameoptions", "OVERWRITE"}},
                             .tolerated = 404};
      const json answer = client_.attempt(call);
      if (!answer.is_null() && answer.value("boolean", true)) return;
      if (!status_once(from)) {
        if (status_once(to)) return;  // An earlier attempt succeeded, but its response was lost.
        throw RequestFailure("the file to be renamed has vanished", false);
      }
      // A name node replaces in one step. Gateways ignore that option, and refuse.
      client_.attempt({"DELETE", "DELETE", to});
      require_true(client_.attempt(call));
    });
  }

  std::string root_;
  WebHdfsClient client_;
};

}  // namespace

std::shared_ptr<FileSystem> webhdfs_file_system(bool with_tls, const std::string& authority) {
  return std::make_shared<WebHdfsFileSystem>(with_tls, authority);
}

}  // namespace codistill
