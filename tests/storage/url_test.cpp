#include "codistill/storage/url.hpp"

#include <gtest/gtest.h>

#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

TEST(Url, FileUrlsNameLocalPaths) {
  EXPECT_EQ(local_path_of("runs/a%20b"), "runs/a%20b");
  EXPECT_EQ(local_path_of("file:///runs/a%20b"), "/runs/a b");
  EXPECT_EQ(local_path_of("FILE://localhost/runs/100%"), "/runs/100%");
  EXPECT_EQ(local_path_of("file://runs/first"), "runs/first");
  EXPECT_EQ(local_path_of("odd/name://x"), "odd/name://x");
  EXPECT_EQ(local_path_of("s3://bucket/key"), std::nullopt);
  EXPECT_EQ(absolute_url("file://runs/first"), absolute_path("runs/first"));
  EXPECT_EQ(absolute_url("s3://bucket/key"), "s3://bucket/key");
}

TEST(Url, PasswordsAndQueriesAreLeftOut) {
  EXPECT_EQ(without_secrets("s3://id:secret@bucket/key"), "s3://bucket/key");
  EXPECT_EQ(without_secrets("s3://id:se/cr+et@bucket/key"), "s3://bucket/key");
  EXPECT_EQ(without_secrets("webhdfs://node:9870/a?delegation=secret"), "webhdfs://node:9870/a");
  for (const char* harmless : {"webhdfs://me@node:9870/a@b", "webhdfs://node:9870/a@b", "webhdfs://[::1]/a@b",
                               "s3://bucket/part-?/day=1/*.h5", "a:b@c?d=e"}) {
    EXPECT_EQ(without_secrets(harmless), harmless);
  }
}

TEST(Url, EveryByteSurvivesEncoding) {
  std::string bytes;
  for (int value = 0; value < 256; ++value) bytes += static_cast<char>(value);
  EXPECT_EQ(percent_decoded(percent_encoded(bytes)), bytes);
  EXPECT_EQ(percent_encoded("a b/c+~", "/"), "a%20b/c%2B~");
}

}  // namespace
}  // namespace codistill
