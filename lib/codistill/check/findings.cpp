#include "codistill/check/findings.hpp"

#include <array>

#include "codistill/core/text.hpp"

namespace codistill {

void Findings::fail(Failure found) {
  rows.at(found.row).result = Result::failed;
  failure = std::move(found);
}

std::vector<std::string> Findings::warnings() const {
  std::vector<std::string> all = environment_warnings(environments);
  for (std::string& warning : speed_warnings(speeds, hosts)) all.push_back(std::move(warning));
  return all;
}

std::string Findings::verdict() const {
  const bool on_gpus = !environments.empty() && environments.front().device == "gpu";
  std::string works = "codistill works on " + counted(std::ssize(hosts), on_gpus ? "GPU" : "CPU rank");
  if (!failure) return works;
  const Stage stage = rows[failure->row].stage;
  if (failure->code == ExitCode::storage) return works + ", but cannot keep checkpoints there";
  if (stage <= Stage::device && failure->code == ExitCode::peer) return "codistill could not be checked";
  if (failure->code == ExitCode::peer) return "codistill works on a single device only";
  return "codistill does not work on " +
         (failure->ranks.empty() ? "these ranks" : format_ranks(failure->ranks));
}

std::vector<std::string> Findings::likely_causes() const {
  if (!failure) return {};
  if (failure->code == ExitCode::storage) {
    return {"--dir is missing, read-only, full or over its quota.",
            "The nodes do not share that folder, or one has lost its mount.",
            "The file system does not let several nodes write to one file."};
  }
  if (failure->code == ExitCode::peer) {
    return {"A node has crashed, hangs, or has faulty memory: run the check again without it.",
            "A firewall or a wrong interface lies between the nodes: name the right one with "
            "`--mca btl_tcp_if_include` or UCX_NET_DEVICES.",
            "The nodes load different MPI libraries, or MPI's fast path is broken: try "
            "`--mca pml ob1 --mca btl self,tcp`.",
            "The nodes are too busy to answer in time: raise --timeout."};
  }
  return {
      "The CPU, GPU or memory of that node is faulty: run the check on another.",
      "The matrix library or the driver there is broken, or is not the one that codistill was built with.",
      "The build is tuned for another CPU: use the `portable` preset."};
}

ExitCode code_for(Stage stage) {
  if (stage <= Stage::device) return ExitCode::failed;
  return stage == Stage::storage ? ExitCode::storage : ExitCode::peer;
}

std::string name_of(Stage stage) {
  return std::array{"environment", "one device", "all ranks", "storage", "speed"}.at(
      static_cast<std::size_t>(stage));
}

std::string name_of(Findings::Result result) {
  return std::array{"not run", "passed", "failed", "skipped"}.at(static_cast<std::size_t>(result));
}

}  // namespace codistill
