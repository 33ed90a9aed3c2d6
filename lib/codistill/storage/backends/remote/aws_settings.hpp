#pragma once

#include <string>

namespace codistill {

/// What is not set is empty, except the region.
struct AwsSettings {
  std::string key_id, secret_key, session_token;
  std::string region, endpoint, ca_bundle;
};

/// From the AWS_* variables, and else from the profile in the files of ~/.aws. No service is asked.
AwsSettings read_aws_settings();

}  // namespace codistill
