#pragma once

#include <string>

namespace codistill {

/// "was issued at ... It lapses ...", from the dates within a delegation token of HDFS. Empty for a token
/// of another form.
///
/// codistill cannot renew a token: the name node allows that only to a client that has logged in by Kerberos.
std::string describe_token_lifetime(const std::string& token);

}  // namespace codistill
