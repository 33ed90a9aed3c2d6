#include "codistill/checkpoint/writer.hpp"

#include <unistd.h>

#include <bit>
#include <utility>

#include "codistill/checkpoint/parallel_file.hpp"
#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/json.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// So many bytes stay in the CPU's cache between two passes over them.
constexpr Index kCachedBytes = 512 << 10;

bool all_finite(const void* values, Index count) {
  constexpr std::uint32_t kExponent = 0x7F800000;
  std::uint32_t odd = 0;
  for (const float value : std::span(static_cast<const float*>(values), count)) {
    odd |= (std::bit_cast<std::uint32_t>(value) & kExponent) == kExponent ? 1 : 0;
  }
  return odd == 0;
}

class CheckpointWriter {
 public:
  CheckpointWriter(Group group, std::string path, const std::vector<const Snapshot*>& snapshots)
      : group_(std::move(group)),
        path_(std::move(path)),
        temporary_(broadcast_value(group_, temporary_name_for(path_))) {
    gather_datasets(snapshots);
    for (const Snapshot* snapshot : snapshots) {
      snapshot->wait();
      for (const Snapshot::Piece& piece : snapshot->pieces()) add(piece);
    }
  }

  ~CheckpointWriter() {
    if (group_.rank() == 0) unlink(temporary_.c_str());
  }

  void run(hdf5::Attributes attributes, const std::function<void()>& before_rename) {
    const auto non_finite = failure_of([&] {
      for (Block& block : blocks_) examine(block, std::get<Index>(attributes.at("step")));
    });
    propagate_error(group_, non_finite, false);
    add_up_checksums();
    attributes[kVersionAttribute] = kFormatVersion;
    attributes[kMetadataChecksum] = Index{metadata_checksum(attributes, datasets_)};
    ParallelFile file(group_, temporary_, path_);
    lay_out(file, attributes);
    file.fill([&] { write_blocks(file); });
    on_first_rank(group_, [&] {
      const CheckpointReader verifies_the_metadata(temporary_);
      before_rename();
      rename_durably(temporary_, path_);
    });
  }

 private:
  struct Block {
    std::size_t dataset;  ///< Its index in datasets_.
    Range elements;
    const Snapshot::Piece* piece;
    hdf5::Type type;
    std::uint32_t checksum = 0;

    Range bytes() const { return {elements.first * size_of(type), elements.count * size_of(type)}; }
  };

  /// Gives every rank the same list of all teams' datasets.
  void gather_datasets(const std::vector<const Snapshot*>& snapshots) {
    Json own = Json::array();
    for (const Snapshot* snapshot : snapshots) {
      for (const DatasetInfo& dataset : snapshot->datasets())
        own.push_back({dataset.name, dataset.type, dataset.shape});
    }
    for (const std::string& declared : all_gather_value(group_, own.dump())) {
      for (const Json& dataset : Json::parse(declared)) {
        numbers_[dataset[0]] = datasets_.size();
        datasets_.push_back({dataset[0], dataset[1], dataset[2]});
      }
    }
  }

  void add(const Snapshot::Piece& piece) {
    const hdf5::Type type = piece.dataset.type;
    for (const Range part : hdf5::pieces_of(piece.elements, type))
      blocks_.push_back({numbers_.at(piece.dataset.name), part, &piece, type});
  }

  void examine(Block& block, Index step) {
    const auto* values = static_cast<const std::byte*>(block.piece->read(block.elements, scratch_));
    for (const Range part : Range{0, block.bytes().count}.blocks(kCachedBytes)) {
      const Bytes bytes(values + part.first, part.count);
      block.checksum = crc32_of(bytes, block.checksum);
      if (block.type == hdf5::Type::float32 && !all_finite(bytes.data(), part.count / size_of(block.type))) {
        throw Error(ExitCode::numerical,
                    "{} is not finite at step {}, and was not saved. Lower --lr, or set --clip-norm.",
                    datasets_[block.dataset].name, step);
      }
    }
    heartbeat();
  }

  void add_up_checksums() {
    std::vector<std::uint32_t> sums(datasets_.size());
    for (const Block& block : blocks_) {
      sums[block.dataset] ^=
          crc32_share(block.checksum, datasets_[block.dataset].bytes() - block.bytes().end());
    }
    group_.all_reduce(sums, Reduction::bit_xor);
    for (std::size_t i = 0; i < sums.size(); ++i) datasets_[i].checksum = sums[i];
  }

  void lay_out(const ParallelFile& file, const hdf5::Attributes& attributes) const {
    Index bytes = 16 << 10;
    for (const DatasetInfo& dataset : datasets_) bytes += dataset.bytes() + 1024;
    for (const auto& [name, value] : attributes) {
      bytes += value.index() == 1 ? std::ssize(std::get<1>(value)) : 0;
    }
    file.lay_out(bytes, [&](const hdf5::File& empty) {
      for (const auto& [name, value] : attributes) empty.set_attribute(name, value);
      for (const DatasetInfo& dataset : datasets_) {
        empty.create_dataset(dataset.name, dataset.type, dataset.shape)
            .set_attribute(kDatasetChecksum, Index{dataset.checksum});
      }
    });
  }

  void write_blocks(ParallelFile& file) {
    for (const Block& block : blocks_) {
      file.write(datasets_[block.dataset].name, block.bytes(), block.checksum,
                 [&](const hdf5::Dataset& stored) {
                   stored.write(block.elements, block.type, block.piece->read(block.elements, scratch_));
                 });
    }
  }

  Group group_;
  std::string path_;
  std::string temporary_;
  std::vector<DatasetInfo> datasets_;
  std::map<std::string, std::size_t> numbers_;
  std::vector<Block> blocks_;
  std::vector<float> scratch_;
};

}  // namespace

void publish_checkpoint(const Group& group, const std::string& path, hdf5::Attributes attributes,
                        const std::vector<const Snapshot*>& snapshots,
                        const std::function<void()>& before_rename) {
  try {
    CheckpointWriter(group, path, snapshots).run(std::move(attributes), before_rename);
  } catch (const SharedError& error) {
    if (error.code() == ExitCode::numerical) throw;
    throw SharedError(storage_error("{} was not saved: {}", path, error.what()));
  }
}

}  // namespace codistill
