#pragma once

#include <pugixml.hpp>

#include "codistill/storage/backends/remote/aws.hpp"
#include "codistill/storage/backends/remote/http.hpp"

namespace codistill {

struct S3Call {
  std::string method;
  std::string key;
  std::map<std::string, std::string> query;
  std::vector<std::string> headers;
  InputFile* content = nullptr;
  Range part;
  std::span<std::byte> sink;
  /// The root element that the response must have. S3 can say 200, and then fail in the body.
  std::string_view result;
  bool may_be_missing = false;  ///< Whether 404 is a result rather than a failure.
  bool may_be_denied = false;   ///< And whether 403 is.
  bool may_exist = false;       ///< And 412, for a write only if the key is absent.
};

struct S3Response : HttpResponse {
  pugi::xml_document document;

  pugi::xml_node root() const { return document.document_element(); }
  std::string text(const char* name) const { return root().child_value(name); }
};

/// Signed requests to one bucket.
class S3Client {
 public:
  explicit S3Client(std::string bucket);

  const std::string& bucket() const { return bucket_; }
  Http& http() { return http_; }

  /// With retries. `action` goes into the error.
  S3Response call(const std::string& action, const S3Call& call);

  /// A PUT of these bytes, with a checksum that the server verifies.
  S3Response upload(const std::string& action, S3Call put, std::string bytes);

 private:
  S3Response attempt(const S3Call& call);
  std::string bucket_url(const std::string& region) const;
  HttpRequest request_for(const S3Call& call) const;
  RequestFailure failure_in(const S3Response& response) const;

  std::string bucket_;
  AwsSettings settings_;
  std::string bucket_region_;  ///< Where the server has said that the bucket is.
  Http http_;
};

}  // namespace codistill
