#pragma once

#include "codistill/data/loading/training_data.hpp"
#include "codistill/nn/weights.hpp"
#include "codistill/sites/site.hpp"

namespace codistill {

/// A checkpoint's attribute: the id of the run in the exchange.
constexpr const char* kExchangeRunAttribute = "exchange_run";

/// The id of a run, from the outlines of the sites that began it.
std::string run_id_of(const Collected& outlines);

/// What sites agree on before they train. They exchange the parts of their data summaries, and then check
/// that they have come to the same model. Those that take part fix the DataSpec and the length. A site that
/// comes later, or resumes, reads the same files, and so comes to the same result.
class Founding {
 public:
  /// Collective. On rank 0, `earlier` has the attributes of the checkpoint that the run resumes from, if any.
  Founding(const Group& world, const TrainOptions& options, const Interruptions& interruptions,
           const hdf5::Attributes& earlier);

  Site& site() { return site_; }
  /// For the loader.
  OtherSites other_sites();

  // By the last summaries that were shared.
  struct Length {
    Index rows = 0, batch_size = 1;
    Index steps() const { return divide_up(rows, batch_size); }
  };
  /// Of the site that takes most steps for an epoch, with its share of the rows.
  Length longest() const { return longest_; }
  Index most_rows() const { return most_rows_; }
  const std::string& run() const { return run_; }

  /// What the sites compare last.
  struct Plan {
    const TrainOptions& options;
    const TrainingData& data;
    std::vector<ModelSpec> specs;  ///< Of the joint model, or of each site's own.
    Index total_steps;
    const Weights* first_weights;  ///< Null if the run is resumed.
    std::string bases;             ///< As kBasesAttribute, without the paths.
  };
  /// Collective. On rank 0, it returns the number of the first site that took part, and that site's message.
  std::pair<int, Message> agree_on(const Group& team, const Plan& plan);

 private:
  std::vector<DataSummary> share(const std::string& part, const DataSummary& own);
  Topic topic_of(const std::string& part, const DataSummary& own) const;

  Group world_;
  std::string earlier_run_, first_options_;
  Index batch_size_;
  int splits_;
  Site site_;
  std::string run_;
  Length longest_;
  Index most_rows_ = 0;
};

}  // namespace codistill
