#include <map>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/backends/zip/zip_archive.hpp"

namespace codistill {
namespace {

constexpr Index kMostMembers = 1'000'000;
constexpr double kMostExpansion = 1000;
constexpr double kAlwaysAllowedBytes = 1e9;

struct Member {
  FileInfo info;
  zip_uint64_t index = 0;
  bool is_stored = false;
};

/// Its checksum is verified when it is read in order, from the start to the end.
class MemberInput final : public InputFile {
 public:
  MemberInput(std::shared_ptr<ZipArchive> archive, Member member, std::string url)
      : archive_(std::move(archive)), member_(std::move(member)), url_(std::move(url)) {
    rewind();
  }

  Index size() const override { return member_.info.bytes; }

  void read(Index offset, std::span<std::byte> to) override {
    require_within(*this, {offset, std::ssize(to)}, url_);
    if (to.empty()) return;
    if (offset < position_ || !file_) rewind();
    // A short way is read, so that skipping a header does not switch the checksum off.
    if (offset - position_ > kStride && member_.is_stored) {
      if (zip_fseek(file_.get(), offset, SEEK_SET) == 0) {
        position_ = offset;
      } else {
        rewind();
      }
    }
    for (std::vector<std::byte> skipped; position_ < offset; take(skipped)) {
      skipped.resize(std::min(kStride, offset - position_));
    }
    take(to);
    // libzip compares the checksum only when it meets the end.
    std::byte beyond{};
    if (position_ == size() && take_some({&beyond, 1}) > 0) throw wrong_size();
  }

 private:
  static constexpr Index kStride = 1 << 20;

  void rewind() {
    file_.reset(zip_fopen_index(archive_->handle(), member_.index, 0));
    position_ = 0;
    if (!file_) archive_->fail(url_, zip_get_error(archive_->handle()));
  }

  void take(std::span<std::byte> to) {
    while (!to.empty()) {
      const Index count = take_some(to.first(std::min(kStride, std::ssize(to))));
      if (count == 0) throw wrong_size();
      to = to.subspan(count);
      heartbeat();
    }
  }

  Index take_some(std::span<std::byte> to) {
    const Index count = zip_fread(file_.get(), to.data(), to.size());
    if (count < 0) {
      const auto broken = std::move(file_);
      archive_->fail(url_, zip_file_get_error(broken.get()));
    }
    position_ += count;
    return count;
  }

  Error wrong_size() const {
    return bad_input("cannot read {}: the archive is damaged (it does not hold the {} bytes it states).",
                     url_, size());
  }

  std::shared_ptr<ZipArchive> archive_;
  Member member_;
  std::string url_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, zip_fclose};
  Index position_ = 0;
};

class ZipFileSystem final : public FileSystem {
 public:
  ZipFileSystem(std::unique_ptr<InputFile> file, const std::string& url)
      : url_(url), archive_(std::make_shared<ZipArchive>(std::move(file), url)) {
    const Index count = zip_get_num_entries(archive_->handle(), 0);
    if (count > kMostMembers) {
      throw bad_input("{} has {} members, but the limit is {}.", url, format_count(count),
                      format_count(kMostMembers));
    }
    members_[""].info.is_folder = true;
    double unpacked = 0;
    for (Index index = 0; index < count; ++index, heartbeat()) {
      zip_stat_t facts;
      if (zip_stat_index(archive_->handle(), index, 0, &facts) != 0) {
        archive_->fail(url, zip_get_error(archive_->handle()));
      }
      unpacked += static_cast<double>(facts.size);
      add(facts);
    }
    const auto packed = static_cast<double>(archive_->size());
    if (unpacked > std::max(kAlwaysAllowedBytes, kMostExpansion * packed)) {
      throw bad_input(
          "{} would expand from {} to {}, but the limit is {} times its size. If that is real data, unpack "
          "it first.",
          url, format_bytes(packed), format_bytes(unpacked), kMostExpansion);
    }
  }

  std::string url_of(const std::string& path) const override { return joined(url_, path); }

  std::optional<FileInfo> status(const std::string& path) override {
    const auto found = members_.find(path);
    return found == members_.end() ? std::nullopt : std::optional(found->second.info);
  }

  std::vector<FileInfo> list(const std::string& path) override {
    const std::string prefix = path.empty() ? "" : path + "/";
    std::vector<FileInfo> entries;
    for (auto at = members_.upper_bound(prefix); at != members_.end() && at->first.starts_with(prefix);
         ++at) {
      if (at->first.find('/', prefix.size()) == std::string::npos) entries.push_back(at->second.info);
    }
    return entries;
  }

  std::unique_ptr<InputFile> open(const std::string& path) override {
    const auto found = members_.find(path);
    if (found == members_.end() || found->second.info.is_folder) {
      throw bad_input("{} holds no file {}.", url_, path);
    }
    return std::make_unique<MemberInput>(archive_, found->second, url_of(path));
  }

  void write(const std::string&, InputFile&) override { throw read_only(); }
  void make_folders(const std::string&) override { throw read_only(); }
  void rename(const std::string&, const std::string&) override { throw read_only(); }
  void remove(const std::string&, bool) override { throw read_only(); }

 private:
  Error read_only() const { return bad_input("{} is a zip archive, which codistill only reads.", url_); }

  /// Archives need not list their folders, and some from Windows have backslashes.
  void add(const zip_stat_t& facts) {
    constexpr std::size_t kLongestName = 4096;
    constexpr std::size_t kDeepest = 64;
    std::string name = facts.name;
    std::ranges::replace(name, '\\', '/');
    std::vector<std::string> parts = split(name, '/');
    std::erase_if(parts, [](const std::string& part) { return part.empty() || part == "."; });
    if (name.size() > kLongestName || parts.size() > kDeepest) {
      throw bad_input("{} has a member whose name is over {} bytes long or {} folders deep.", url_,
                      kLongestName, kDeepest);
    }
    std::string path;
    for (const std::string& part : parts) {
      if (part == "..") throw bad_input("{} has the member {}, which lies outside it.", url_, name);
      path = joined(path, part);
      const bool is_folder = &part != &parts.back() || name.ends_with('/');
      const Member member{
          {part, is_folder, is_folder ? 0 : static_cast<Index>(facts.size), static_cast<double>(facts.mtime)},
          facts.index,
          facts.comp_method == ZIP_CM_STORE};
      const auto [inserted, is_new] = members_.emplace(path, member);
      if (!is_new && !(is_folder && inserted->second.info.is_folder)) {
        throw bad_input("{} holds {} twice. Make the archive again.", url_, path);
      }
    }
  }

  std::string url_;
  std::shared_ptr<ZipArchive> archive_;
  std::map<std::string, Member> members_;
};

}  // namespace

std::shared_ptr<FileSystem> zip_file_system(std::unique_ptr<InputFile> archive, const std::string& url) {
  return std::make_shared<ZipFileSystem>(std::move(archive), url);
}

}  // namespace codistill
