#include "codistill/comm/job_device.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/console.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "support/ranks.hpp"

namespace codistill::testing {
namespace {

/// Takes the place of GoogleTest's printer on all ranks but the first: only failures, with their rank.
class FailurePrinter final : public ::testing::EmptyTestEventListener {
 public:
  void OnTestStart(const ::testing::TestInfo& test) override {
    test_ = fmt::format("{}.{}", test.test_suite_name(), test.name());
  }
  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (!result.failed()) return;
    Console(true).info("[ rank {} ] {} failed at {}:{}\n{}", job().rank(), test_,
                       result.file_name() != nullptr ? result.file_name() : "?", result.line_number(),
                       result.message());
  }

 private:
  std::string test_;
};

int run_tests() {
  hdf5::initialize();
  Job whole_job(Seconds(150));
  const JobDevice device(whole_job);
  if (whole_job.rank() != 0) {
    ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailurePrinter);
  }
  use_job(&whole_job);
  const int failed = RUN_ALL_TESTS();
  use_job(nullptr);
  return reduced(whole_job.world(), failed, Reduction::max);
}

}  // namespace
}  // namespace codistill::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  return codistill::testing::run_tests();
}
