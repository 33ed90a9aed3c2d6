#include "codistill/report/status.hpp"

#include "codistill/run/options/train_options.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

struct StatusRequest {
  std::string url, exchange_key;
  bool json = false;
};

Options status_options(StatusRequest& request) {
  return {{"RUN", Option::required, values::text(request.url, "RUN"),
           "A run folder, or the folder or URL of the sites' exchange"},
          exchange_key_option(request.exchange_key),
          json_option(request.json)};
}

}  // namespace

Command status_command() {
  return make_command("status", "Show how far a run has come, or what each site of an exchange is doing",
                      "codistill status s3://bucket/joint", status_options, [](const StatusRequest& request) {
                        return run_on_first_rank(
                            request.json, [&] { return status_of(request.url, request.exchange_key); });
                      });
}

}  // namespace codistill::app
