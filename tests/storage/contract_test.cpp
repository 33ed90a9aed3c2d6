// What every writable file system promises. tests/e2e/test_s3.py and test_webhdfs.py start their servers and
// run this suite again with CONTRACT_URL set.
#include <gmock/gmock.h>

#include "codistill/storage/local_copy.hpp"
#include "storage/scratch_folder.hpp"
#include "support/values.hpp"

namespace codistill::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

/// Each byte depends on its index. It fails when it is asked for the byte at `broken_at`.
class Pattern final : public InputFile {
 public:
  explicit Pattern(Index size, Index broken_at = -1) : size_(size), broken_at_(broken_at) {}
  static std::byte at(Index index) { return static_cast<std::byte>(index + (index >> 8) + (index >> 20)); }

  Index size() const override { return size_; }
  void read(Index offset, std::span<std::byte> to) override {
    if (broken_at_ >= offset && broken_at_ < offset + std::ssize(to)) throw storage_error("the source broke");
    for (std::byte& byte : to) byte = at(offset++);
  }

 private:
  Index size_, broken_at_;
};

class Contract : public ::testing::Test {
 protected:
  /// Just over one part of a multipart upload.
  static constexpr Index kLarge = (16 << 20) + 12345;

  void TearDown() override { root.remove(Depth::recursive); }

  static std::vector<std::string> names_in(const Location& folder, Depth depth = Depth::one_level) {
    std::vector<std::string> names;
    for (const FileInfo& entry : folder.list(depth))
      names.push_back(entry.name + (entry.is_folder ? "/" : ""));
    return names;
  }

  static void expect_pattern(InputFile& file, Range bytes) {
    std::vector<std::byte> found(bytes.count);
    std::vector<std::byte> expected(bytes.count);
    file.read(bytes.first, found);
    Pattern(file.size()).read(bytes.first, expected);
    EXPECT_TRUE(found == expected) << "at " << bytes.first;
  }

  ScratchFolder scratch;
  Location root = Location(environment("CONTRACT_URL").value_or("file://" + scratch.path())) / unique_token();
};

TEST_F(Contract, AFileIsWrittenReplacedAndRead) {
  const Location file = root / "new/folders/file";
  EXPECT_FALSE(file.exists());
  EXPECT_THAT([&] { file.open(); }, ThrowsMessage<Error>(HasSubstr(file.url())));
  for (const std::string text : {"a first, longer text", "", "last"}) {
    file.write_text(text);
    EXPECT_EQ(file.read_text(), text);
    EXPECT_EQ(file.status()->bytes, std::ssize(text));
  }
  EXPECT_NEAR(file.status()->modified, static_cast<double>(std::time(nullptr)), 600);
  EXPECT_NEAR(file.parent().list().at(0).modified, file.status()->modified, 1);
  EXPECT_TRUE(file.parent().is_folder());
  EXPECT_FALSE(file.is_folder());
  EXPECT_THROW(file.parent().open(), Error);
  std::array<std::byte, 2> two{};
  EXPECT_THAT([&] { file.open()->read(3, two); }, ThrowsMessage<Error>(HasSubstr("ends after 4 bytes")));
}

TEST_F(Contract, AFileIsCreatedOnlyIfItIsAbsent) {
  const Location file = root / "new/record";
  TextInput first("first"), second("second");
  file.create(first);  // After a lost response, it may not know that it was the one.
  EXPECT_FALSE(file.create(second));
  EXPECT_EQ(file.read_text(), "first");
  EXPECT_THAT(names_in(root / "new"), ElementsAre("record"));
}

TEST_F(Contract, ListingsAreRelativeAndSorted) {
  for (const char* name : {"run/b", "run/a/y/z", "run/a/x", "run-2/c"}) (root / name).write_text(name);
  (root / "run/empty/inner").make_folders();
  (root / "run/a").make_folders();
  EXPECT_THAT(names_in(root / "run"), ElementsAre("a/", "b", "empty/"));
  EXPECT_THAT(names_in(root / "run", Depth::recursive),
              ElementsAre("a/", "a/x", "a/y/", "a/y/z", "b", "empty/", "empty/inner/"));
  EXPECT_TRUE((root / "run/empty/inner").is_folder());
  EXPECT_THAT(names_in(root / "run/b"), IsEmpty());
  EXPECT_THAT(names_in(root / "missing"), IsEmpty());
  EXPECT_FALSE((root / "ru").exists());
  EXPECT_THROW((root / "run/b").make_folders(), Error);
}

TEST_F(Contract, NamesMayHoldAnyCharacter) {
  const std::vector<std::string> names{"100%25", "a b+c", "q?x=1&y#z", "ünï<&>'~*(1)"};
  for (const std::string& name : names) (root / name / "first").write_text(name);
  for (const std::string& name : names) (root / name / "first").rename_to(root / name / name);
  for (const std::string& name : names) {
    EXPECT_EQ((root / name / name).read_text(), name);
    EXPECT_THAT(names_in(root / name), ElementsAre(name));
  }
}

TEST_F(Contract, RenamingReplacesOnlyAFileByAFile) {
  for (const char* name : {"a", "b", "folder/c", "folder/inner/d"}) (root / name).write_text(name);
  (root / "a").rename_to(root / "b");
  EXPECT_EQ((root / "b").read_text(), "a");
  EXPECT_THROW((root / "a").rename_to(root / "b"), Error);
  EXPECT_THROW((root / "b").rename_to(root / "folder"), Error);
  EXPECT_THROW((root / "folder").rename_to(root / "b"), Error);
  EXPECT_THROW((root / "folder").rename_to(root / "folder/inner/deeper"), Error);
  (root / "b").rename_to(root / "b");
  (root / "folder").rename_to(root / "new/place");
  EXPECT_THAT(names_in(root, Depth::recursive),
              ElementsAre("b", "new/", "new/place/", "new/place/c", "new/place/inner/", "new/place/inner/d"));
}

TEST_F(Contract, AFullFolderIsRemovedOnlyRecursively) {
  for (const char* name : {"run/a/b", "run/c", "run-2"}) (root / name).write_text(name);
  (root / "empty").make_folders();
  EXPECT_THAT([&] { (root / "run").remove(); }, ThrowsMessage<Error>(HasSubstr("not empty")));
  for (const char* name : {"run/c", "empty", "missing"}) (root / name).remove();
  EXPECT_THAT(names_in(root, Depth::recursive), ElementsAre("run/", "run-2", "run/a/", "run/a/b"));
  (root / "run").remove(Depth::recursive);
  EXPECT_THAT(names_in(root), ElementsAre("run-2"));
}

TEST_F(Contract, ALargeFileIsMovedAndReadInAnyRange) {
  Pattern content(kLarge);
  (root / "first").write(content);
  (root / "first").rename_to(root / "large");
  const auto file = (root / "large").open();
  ASSERT_EQ(file->size(), kLarge);
  expect_pattern(*file, {0, kLarge});
  Draws draws(3);
  for (int i = 0; i < 5; ++i) expect_pattern(*file, {draws.between(0, kLarge - 999), draws.between(0, 999)});
}

TEST_F(Contract, AWriteThatBreaksLeavesTheOldFileAndNothingElse) {
  (root / "file").write_text("old");
  for (const Index size : {Index{5 << 20}, kLarge}) {
    Pattern content(size, size - 1);
    EXPECT_THAT([&] { (root / "file").write(content); }, ThrowsMessage<Error>(HasSubstr("the source broke")));
    EXPECT_EQ((root / "file").read_text(), "old");
  }

  EXPECT_THAT(names_in(root), ElementsAre("file"));
}

TEST_F(Contract, AFileThatIsReplacedIsNeverReadAsAMixture) {
  (root / "file").write_text("old");
  const auto opened = (root / "file").open();
  (root / "copy").write(*opened);
  EXPECT_EQ((root / "copy").read_text(), "old");
  (root / "file").write_text("newer");
  std::string text(3, ' ');
  try {
    opened->read(0, std::as_writable_bytes(std::span(text)));
    EXPECT_EQ(text, "old");
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), HasSubstr("was replaced"));
  }
}

}  // namespace
}  // namespace codistill::testing
