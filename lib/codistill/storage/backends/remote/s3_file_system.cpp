#include <curl/curl.h>

#include <ctime>

#include "codistill/core/text.hpp"
#include "codistill/storage/backends/remote/remote_file_system.hpp"
#include "codistill/storage/backends/remote/s3_client.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/leftovers.hpp"
#include "codistill/storage/url.hpp"

// S3 has only keys. A folder exists while a key lies below it, and an empty one is the key "folder/".
namespace codistill {
namespace {

constexpr Index kLeastPartBytes = 16 << 20;
constexpr Index kMostParts = 10'000;
constexpr Index kLargestCopyBytes = 5'000'000'000;

double parse_iso_time(const char* text) {
  std::tm time{};
  return strptime(text, "%Y-%m-%dT%H:%M:%S", &time) == nullptr ? 0 : static_cast<double>(timegm(&time));
}

std::string prefix_of(const std::string& folder) { return folder.empty() ? "" : folder + "/"; }

class S3FileSystem final : public FileSystem, public std::enable_shared_from_this<S3FileSystem> {
 public:
  explicit S3FileSystem(const std::string& bucket) : client_(bucket) {}

  std::string url_of(const std::string& path) const override {
    return joined("s3://" + client_.bucket(), path);
  }

  std::optional<FileInfo> status(const std::string& path) override {
    std::string ignored;
    return status(path, ignored);
  }

  std::vector<FileInfo> list(const std::string& path) override {
    const std::string prefix = prefix_of(path);
    std::vector<FileInfo> entries;
    const auto add = [&](std::string key, FileInfo entry) {
      if (entry.is_folder && key.ends_with('/')) key.pop_back();
      entry.name = key.starts_with(prefix) ? key.substr(prefix.size()) : "";
      if (is_entry_name(entry.name)) entries.push_back(entry);
    };
    for (std::map<std::string, std::string> query{{"max-keys", "1000"}};;) {
      const S3Response page = client_.call("list " + url_of(path), listing(prefix, query));
      for (const pugi::xml_node object : page.root().children("Contents")) {
        add(object.child_value("Key"), {.bytes = object.child("Size").text().as_llong(),
                                        .modified = parse_iso_time(object.child_value("LastModified"))});
      }
      for (const pugi::xml_node folder : page.root().children("CommonPrefixes")) {
        add(folder.child_value("Prefix"), {.is_folder = true});
      }
      if (page.text("IsTruncated") != "true") return entries;
      const std::string next = page.text("NextContinuationToken");
      if (std::exchange(query["continuation-token"], next) == next || next.empty()) {
        throw storage_error("cannot list {}: the server does not say where the listing goes on.",
                            url_of(path));
      }
    }
  }

  std::unique_ptr<InputFile> open(const std::string& path) override {
    std::string tag;
    const auto found = status(path, tag);
    const auto fetch = [self = shared_from_this(), path, tag](Index offset, std::span<std::byte> to) {
      S3Call call{.method = "GET", .key = path, .sink = to};
      call.headers = {fmt::format("Range: bytes={}-{}", offset, offset + std::ssize(to) - 1)};
      if (!tag.empty()) call.headers.push_back("If-Match: " + tag);
      self->client_.call("read " + self->url_of(path), call);
    };
    return std::make_unique<RemoteInput>(url_of(path), found, fetch);
  }

  void write(const std::string& path, InputFile& content) override {
    if (content.size() > kLeastPartBytes) return write_in_parts(path, content);
    client_.upload("write " + url_of(path), {.key = path}, content.text_at({0, content.size()}));
  }

  bool create(const std::string& path, InputFile& content) override {
    const S3Call put{.key = path, .headers = {"If-None-Match: *"}, .may_exist = true};
    return client_.upload("create " + url_of(path), put, content.text_at({0, content.size()})).succeeded();
  }

  void make_folders(const std::string& path) override {
    client_.upload("create the folder " + url_of(path), {.key = prefix_of(path)}, "");
  }

  /// A copy, and then a removal.
  void rename(const std::string& from, const std::string& to) override {
    const FileInfo source = status(from).value_or(FileInfo{});
    if (source.is_folder) {
      make_folders(to);
      for (const FileInfo& entry : list(from)) rename(joined(from, entry.name), joined(to, entry.name));
    } else if (source.bytes > kLargestCopyBytes) {
      write(to, *open(from));  // S3 copies no more than that in one request.
    } else {
      const std::string copy_source = percent_encoded(joined(client_.bucket(), from), "/");
      client_.call("write " + url_of(to), {.method = "PUT",
                                           .key = to,
                                           .headers = {"x-amz-copy-source: /" + copy_source},
                                           .result = "CopyObjectResult"});
    }
    remove(from, source.is_folder);
  }

  void remove(const std::string& path, bool is_folder) override {
    if (path.empty()) return;  // The bucket stays.
    if (!is_folder && is_temporary_name(file_name(path))) abort_marked_upload(path);
    remove_key(is_folder ? prefix_of(path) : path);
  }

  /// The parts of an unfinished upload are in no listing, but are paid for.
  void remove_leftovers(const std::string& folder, const NameTest& is_ours) override {
    FileSystem::remove_leftovers(folder, is_ours);
    const std::string prefix = prefix_of(folder);
    const S3Response uploads =
        client_.call("list the uploads to " + url_of(folder), {.method = "GET",
                                                               .query = {{"prefix", prefix}, {"uploads", ""}},
                                                               .result = "ListMultipartUploadsResult"});
    for (const pugi::xml_node upload : uploads.root().children("Upload")) {
      const std::string key = upload.child_value("Key");
      const std::string name = key.starts_with(prefix) ? key.substr(prefix.size()) : "";
      if (is_entry_name(name) && is_ours(name)) {
        abort_upload(key, upload.child_value("UploadId"));
      }
    }
  }

 private:
  std::optional<FileInfo> status(const std::string& path, std::string& tag) {
    const std::string action = "reach " + url_of(path);
    bool is_denied = false;
    if (!path.empty()) {
      // With rights on one prefix, S3 answers 403 for a missing key, and for the prefix's own name.
      const S3Response object = client_.call(
          action, {.method = "HEAD", .key = path, .may_be_missing = true, .may_be_denied = true});
      tag = object.header("etag");
      if (object.succeeded()) {
        const auto bytes = parse_number<Index>(object.header("content-length"));
        if (!bytes || *bytes < 0) throw storage_error("the server gives no size for {}.", url_of(path));
        const std::time_t modified = curl_getdate(object.header("last-modified").c_str(), nullptr);
        return FileInfo{.bytes = *bytes, .modified = static_cast<double>(modified)};
      }
      is_denied = object.status == 403;
    }
    if (is_denied && is_listed(path)) {
      throw storage_error(
          "cannot {}: it exists, but the server denies access to it. Check the credentials' rights.", action);
    }
    const S3Response page = client_.call(action, listing(prefix_of(path), {{"max-keys", "1"}}));
    const bool is_folder =
        path.empty() || page.root().child("Contents") || page.root().child("CommonPrefixes");
    return is_folder ? std::optional(FileInfo{.is_folder = true}) : std::nullopt;
  }

  /// A key sorts before all others that start with it.
  bool is_listed(const std::string& key) {
    S3Call call = listing(key, {{"max-keys", "1"}});
    call.may_be_denied = true;
    const S3Response page = client_.call("reach " + url_of(key), call);
    return page.root().child("Contents").child_value("Key") == key;
  }

  static S3Call listing(const std::string& prefix, std::map<std::string, std::string> query) {
    query.insert({{"delimiter", "/"}, {"list-type", "2"}, {"prefix", prefix}});
    return {.method = "GET", .query = std::move(query), .result = "ListBucketResult"};
  }

  /// An unfinished upload does not show who makes it, and listing those takes a right on the whole bucket. So
  /// a marker stands for it: a temporary file that holds its id and its name.
  void write_in_parts(const std::string& key, InputFile& content) {
    const std::string action = "write " + url_of(key);
    const S3Call start{
        .method = "POST", .key = key, .query = {{"uploads", ""}}, .result = "InitiateMultipartUploadResult"};
    const std::string upload = client_.call(action, start).text("UploadId");
    const std::string marker = owned_temporary_name_for(key);
    try {
      // The rights may cover this one key alone.
      client_.upload(action, {.key = marker, .may_be_denied = true}, upload + "\n" + file_name(key));
      send_parts(key, upload, content);
    } catch (...) {
      client_.http().briefly([&] {
        abort_upload(key, upload);
        remove_key(marker);
      });
      throw;
    }
    client_.http().briefly([&] { remove_key(marker); });
  }

  void abort_marked_upload(const std::string& marker) {
    constexpr Index kLongestMarker = 4096;
    const Index bytes = status(marker).value_or(FileInfo{}).bytes;
    if (bytes == 0 || bytes > kLongestMarker) return;
    const std::string text = open(marker)->text_at({0, bytes});
    const auto end = text.find('\n');
    if (end == 0 || end == std::string::npos || !is_entry_name(text.substr(end + 1))) return;
    abort_upload(marker.substr(0, marker.rfind('/') + 1) + text.substr(end + 1), text.substr(0, end));
  }

  void remove_key(const std::string& key) {
    client_.call("remove " + url_of(key), {.method = "DELETE", .key = key, .may_be_missing = true});
  }

  void send_parts(const std::string& key, const std::string& upload, InputFile& content) {
    const Index bytes = content.size();
    const std::string action = "write " + url_of(key);
    const Index part_bytes = std::max(kLeastPartBytes, divide_up(bytes, kMostParts));
    std::string parts;
    for (Index i = 0; i < divide_up(bytes, part_bytes); ++i) {
      const S3Call put{.key = key, .query = {{"partNumber", std::to_string(i + 1)}, {"uploadId", upload}}};
      const S3Response part =
          client_.upload(action, put, content.text_at(Range{0, bytes}.block(i, part_bytes)));
      parts +=
          fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1, part.header("etag"));
    }
    TextInput manifest("<CompleteMultipartUpload>" + parts + "</CompleteMultipartUpload>");
    const S3Response end = client_.call(action, {.method = "POST",
                                                 .key = key,
                                                 .query = {{"uploadId", upload}},
                                                 .content = &manifest,
                                                 .part = {0, manifest.size()},
                                                 .result = "CompleteMultipartUploadResult",
                                                 .may_be_missing = true});
    // The upload is also unknown when an attempt whose response was lost has completed it.
    if (!end.succeeded() && status(key).value_or(FileInfo{}).bytes != bytes) {
      throw storage_error("cannot {}: the server has dropped the upload.", action);
    }
  }

  void abort_upload(const std::string& key, const std::string& upload) {
    client_.call("abort an upload to " + url_of(key),
                 {.method = "DELETE", .key = key, .query = {{"uploadId", upload}}, .may_be_missing = true});
  }

  S3Client client_;
};

}  // namespace

std::shared_ptr<FileSystem> s3_file_system(const std::string& bucket) {
  return std::make_shared<S3FileSystem>(bucket);
}

}  // namespace codistill
