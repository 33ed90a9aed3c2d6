#include "codistill/check/check.hpp"

#include <algorithm>
#include <filesystem>

#include "codistill/check/findings.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/launch.hpp"
#include "codistill/comm/pool.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/hdf5_handle.hpp"

namespace codistill {
namespace {

// A probe's own deadline knows more, so it comes first. The watchdog is for ranks that no longer answer.
constexpr Seconds kWatchdogDelay{1};
constexpr const char* kStartProbe = "start";
constexpr const char* kStartExpectation = "the device starts, and the ranks meet";

/// A measurement as a probe. It fails only by an error or by its deadline.
template <class Figures>
Probe measuring(const char* name, const char* what, Figures (*measure)(const Group&), Figures& figures,
                std::string reason_to_skip) {
  const auto run = [measure, &figures](const Group& all) {
    figures = measure(all);
    return Fault();
  };
  return {Stage::speed, name, what, run, std::move(reason_to_skip)};
}

std::string format_findings(const Findings& findings, bool json) {
  return json ? findings_as_json(findings) : findings_as_text(findings);
}

void print_warnings(const Findings& findings) {
  for (const std::string& warning : findings.warnings()) Console(true).lines("warning: " + warning);
}

/// For a job that is about to end with an error, whether stdout takes this or not.
void print_last(const Findings& findings, bool json) {
  print_warnings(findings);
  failure_of([&] { Console(true).result(format_findings(findings, json)); });
  let_launcher_catch_up();
}

/// The file system may be what hangs, so this does not wait long.
void remove_with_timeout(const std::string& folder) {
  std::packaged_task<void()> removal([folder] { std::filesystem::remove_all(folder); });
  const std::future<void> removed = removal.get_future();
  std::thread(std::move(removal)).detach();
  removed.wait_for(Seconds(0.5));
}

class Checker {
 public:
  Checker(Job& job, const CheckRequest& request)
      : job_(job),
        request_(request),
        scratch_(broadcast_value(job.world(),
                                 fmt::format("{}/.codistill-check-{}", request.folder, unique_token()))),
        pool_(job, [](const Group&) { hdf5::initialize(); }) {
    for (int rank = 0; rank < job.size(); ++rank) findings_.hosts.push_back(job.host(rank));
    findings_.transport = job.transport();
  }

  ExitCode run() {
    const std::vector<Probe> probes = all_probes();
    for (const Probe& probe : probes) findings_.rows.push_back({probe.stage, probe.name, probe.expectation});
    for (std::size_t row = 0; row < probes.size() && !findings_.failure; ++row) attempt(probes[row], row);
    if (findings_.failure) prepare_final_report(findings_.failure->row, {});
    pool_.run([this](const Group&) { device_.reset(); });
    print_once();
    if (!findings_.failure) return ExitCode::done;
    const Findings::Failure& failure = *findings_.failure;
    throw SharedError({failure.code, "the probe \"{}\" failed: {}", probes[failure.row].name, failure.error});
  }

 private:
  /// Until rank 0 has printed, the others stay ready to do so in its place.
  void print_once() {
    std::optional<Error> unwritten;
    if (job_.rank() == 0) {
      print_warnings(findings_);
      const std::string text = format_findings(findings_, request_.json);
      // If rank 1 has done that while this rank was stopped, it says so before it could answer.
      if (job_.size() > 1) job_.check_health(1, Seconds(request_.timeout));
      job_.set_last_words({});
      unwritten = failure_of([&] { Console(true).result(text); });
    }
    const Group world = job_.world().during("print the result");
    const bool is_printed = broadcast_value(world, !unwritten);
    job_.set_last_words({});
    if (findings_.failure) let_launcher_catch_up();
    if (!is_printed && !findings_.failure) propagate_error(world, unwritten, false);
  }

  /// On the pool's thread, which will use the device.
  Fault start(const Group& all) {
    try {
      device_.emplace(job_, request_.transport);
    } catch (const SharedError& error) {
      if (error.code() == ExitCode::bad_input) throw;
      return error.what();
    }
    environments_ = gather_environments(all);
    return {};
  }

  std::vector<Probe> all_probes() {
    std::vector<Probe> probes{{Stage::environment, kStartProbe, kStartExpectation,
                               [this](const Group& all) { return start(all); }}};
    for (const auto& more : {device_probes(), group_probes(job_), training_probes(job_, request_.transport),
                             std::vector{storage_probe(job_, scratch_)}}) {
      probes.insert(probes.end(), more.begin(), more.end());
    }
    const auto unless = [&](bool possible, const char* reason) {
      return request_.quick ? "--quick" : possible ? "" : reason;
    };
    probes.push_back(measuring("matrix rate", "no rank far below the median", measure_matrix_rates,
                               speeds_.flops, unless(true, "")));
    if (backend::is_gpu()) {
      probes.push_back(measuring("bf16 matrix rate", "what the tensor cores reach", measure_bf16_matrix_rates,
                                 speeds_.bf16_flops, unless(true, "")));
    }
    probes.push_back(measuring("all-reduce speed", "latency and bus bandwidth by size", measure_all_reduce,
                               speeds_.all_reduce, unless(job_.size() > 1, "needs two ranks")));
    probes.push_back(measuring("links", "no pair of nodes far below the median", measure_links, speeds_.links,
                               unless(job_.ranks_on_this_host() < job_.size(), "needs two nodes")));
    return probes;
  }

  void attempt(const Probe& probe, std::size_t row) {
    Findings::Row& line = findings_.rows[row];
    if (!probe.reason_to_skip.empty()) {
      line.result = Findings::Result::skipped;
      line.note = probe.reason_to_skip;
      return;
    }
    prepare_final_report(row, {});
    const ExitCode code = code_for(probe.stage);
    const Stopwatch stopwatch;
    try {
      const std::vector<Fault> faults = pool_.run(probe.run, Seconds(request_.timeout));
      line.result = Findings::Result::passed;
      findings_.transport = job_.transport();
      findings_.environments = environments_;
      findings_.speeds = speeds_;
      record_faults(faults, row, code);
    } catch (const RankError& error) {
      if (probe.stage == Stage::environment && error.code() == ExitCode::bad_input) {
        throw SharedError({error.code(), error.message});
      }
      findings_.fail({row, error.what(), {error.rank}, error.code() == ExitCode::peer ? error.code() : code});
    } catch (const PoolTimeout& error) {
      // Nothing can take a thread out of the call that it hangs in, so the job cannot end in good order.
      prepare_final_report(row, error.ranks);
      job_.end({code, error.what()});
    }
    line.seconds = stopwatch.seconds();
  }

  void record_faults(const std::vector<Fault>& faults, std::size_t row, ExitCode code) {
    std::vector<int> ranks;
    for (int rank = 0; rank < job_.size(); ++rank) {
      if (!faults[rank].empty()) ranks.push_back(rank);
    }
    if (ranks.empty()) return;
    const int first = ranks.front();
    std::string error = faults[first];
    if (std::ranges::count(faults, error) < job_.size()) {
      error = fmt::format("rank {} (node {}): {}", first, job_.host(first), error);
      if (ranks.size() > 1) error += fmt::format("; it failed on {}", format_ranks(ranks));
    }
    findings_.fail({row, error, ranks, code});
  }

  /// Whichever rank has to end the job prints the findings first, from a copy: that is on another thread.
  void prepare_final_report(std::size_t row, const std::vector<int>& culprits) {
    job_.set_advice(fmt::format("That was in the probe \"{}\".", findings_.rows[row].name));
    job_.set_last_words([findings = findings_, row, culprits, json = request_.json,
                         scratch = scratch_](const Error& error) mutable {
      if (!findings.failure) findings.fail({row, error.what(), culprits, error.code()});
      print_last(findings, json);
      remove_with_timeout(scratch);
    });
  }

  Job& job_;
  const CheckRequest& request_;
  std::string scratch_;
  Findings findings_;
  // The pool's thread writes these three.
  std::optional<JobDevice> device_;
  std::vector<RankEnvironment> environments_;
  Speeds speeds_;
  Pool pool_;
};

}  // namespace

ExitCode check(const CheckRequest& request) {
  const auto report_failed_start = [json = request.json](const Error& error) {
    Findings findings;
    findings.hosts.resize(launched_size());
    findings.transport = "mpi";
    findings.rows.push_back({Stage::environment, kStartProbe, kStartExpectation});
    findings.fail({0, error.what(), {}, error.code()});
    print_last(findings, json);
  };
  return run_as_job(
      Seconds(request.timeout) + kWatchdogDelay, [&](Job& job) { return Checker(job, request).run(); },
      report_failed_start);
}

}  // namespace codistill
