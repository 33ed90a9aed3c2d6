#include "codistill/checkpoint/writer.hpp"

#include <unistd.h>

#include <bit>
#include <utility>

#include "codistill/checkpoint/parallel_file.hpp"
#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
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

/// The first rank writes HDF5's metadata, and tells where each dataset lies. The ranks then write their bytes
/// directly: opening and closing a file through MPI-IO would take over a dozen round trips.
class CheckpointWriter {
 public:
  CheckpointWriter(Group group, const CheckpointRequest& request)
      : group_(std::move(group)), request_(request) {}

  ~CheckpointWriter() {
    if (group_.rank() == 0 && !temporary_.empty()) unlink(temporary_.c_str());
  }

  std::string run() {
    gather_datasets();
    add_up_checksums();
    const Json layout = Json::from_cbor(broadcast_result(group_, [&] { return lay_out(); }));
    path_ = layout[0];
    temporary_ = layout[1];
    std::optional<CheckedWrites> writes;
    run_collectively(group_,
                     [&] { saving([&] { write_blocks(writes.emplace(temporary_, path_), layout[2]); }); });
    run_collectively(group_, [&] { saving([&] { writes->read_back(); }); });
    writes.reset();
    return broadcast_result(group_, [&] {
      saving([&] {
        const CheckpointReader verifies_the_metadata(temporary_);
        request_.before_rename();
        rename_durably(temporary_, path_);
      });
      request_.after_rename();
      return path_;
    });
  }

 private:
  struct Block {
    const Snapshot::Piece* piece;
    Range elements;
    std::uint32_t checksum = 0;

    const DatasetInfo& dataset() const { return piece->dataset; }
    Range bytes() const {
      return {elements.first * size_of(dataset().type), elements.count * size_of(dataset().type)};
    }
  };

  void saving(const std::function<void()>& work) const {
    if (const auto failure = failure_of(work))
      throw storage_error("{} was not saved: {}", path_, failure->what());
  }

  /// Gives every rank the same list of all teams' datasets.
  void gather_datasets() {
    for (const auto& declared : all_gather_results(
             group_, [&] { return examine_snapshots(); }, false)) {
      for (const Json& dataset : Json::from_cbor(declared)) {
        numbers_[dataset[0]] = datasets_.size();
        datasets_.push_back({dataset[0], dataset[1], dataset[2]});
      }
    }
  }

  /// Returns the datasets that this rank declares.
  std::vector<std::uint8_t> examine_snapshots() {
    if (request_.error) throw Error(*request_.error);
    Json own = Json::array();
    for (const Snapshot* snapshot : request_.snapshots) {
      for (const DatasetInfo& dataset : snapshot->datasets())
        own.push_back({dataset.name, dataset.type, dataset.shape});
      snapshot->wait();
      for (const Snapshot::Piece& piece : snapshot->pieces()) {
        for (const Range part : hdf5::pieces_of(piece.elements, piece.dataset.type))
          examine(blocks_.emplace_back(Block{&piece, part}));
      }
    }
    return Json::to_cbor(own);
  }

  void examine(Block& block) {
    const auto* values = static_cast<const std::byte*>(block.piece->read(block.elements, scratch_));
    for (const Range part : Range{0, block.bytes().count}.blocks(kCachedBytes)) {
      const Bytes bytes(values + part.first, part.count);
      block.checksum = crc32_of(bytes, block.checksum);
      if (block.dataset().type == hdf5::Type::float32 &&
          !all_finite(bytes.data(), part.count / Index{sizeof(float)}))
        throw Error(ExitCode::numerical, "{} is not finite at step {}, and was not saved.",
                    block.dataset().name, request_.step);
    }
    heartbeat();
  }

  void add_up_checksums() {
    std::vector<std::uint32_t> sums(datasets_.size());
    for (const Block& block : blocks_) {
      sums[numbers_.at(block.dataset().name)] ^=
          crc32_share(block.checksum, block.dataset().bytes() - block.bytes().end());
    }
    group_.all_reduce(sums, Reduction::bit_xor);
    for (std::size_t i = 0; i < datasets_.size(); ++i) datasets_[i].checksum = sums[i];
  }

  /// Returns the file's name, its temporary one, and where each dataset starts.
  std::vector<std::uint8_t> lay_out() {
    CheckpointFile file = request_.choose_file();
    path_ = file.path;
    temporary_ = temporary_name_for(path_);
    hdf5::Attributes& attributes = file.attributes;
    attributes["step"] = request_.step;
    attributes[kVersionAttribute] = kFormatVersion;
    attributes[kMetadataChecksum] = Index{metadata_checksum(attributes, datasets_)};
    Index bytes = 16 << 10;
    for (const DatasetInfo& dataset : datasets_) bytes += dataset.bytes() + 1024;
    for (const auto& [name, value] : attributes)
      bytes += value.index() == 1 ? std::ssize(std::get<1>(value)) : 0;
    std::vector<Index> offsets;
    const auto describe = [&](const hdf5::File& empty) {
      for (const auto& [name, value] : attributes) empty.set_attribute(name, value);
      for (const DatasetInfo& dataset : datasets_) {
        const hdf5::Dataset stored = empty.create_dataset(dataset.name, dataset.type, dataset.shape);
        stored.set_attribute(kDatasetChecksum, Index{dataset.checksum});
        offsets.push_back(dataset.bytes() > 0 ? stored.offset() : 0);
        heartbeat();
      }
    };
    saving([&] { lay_out_file(temporary_, path_, bytes, describe); });
    return Json::to_cbor(Json::array({path_, temporary_, offsets}));
  }

  void write_blocks(CheckedWrites& writes, const std::vector<Index>& offsets) {
    writes.file().share_with_other_writers(group_.rank());
    for (const Block& block : blocks_) {
      const Range bytes{offsets[numbers_.at(block.dataset().name)] + block.bytes().first,
                        block.bytes().count};
      const auto* values = static_cast<const char*>(block.piece->read(block.elements, scratch_));
      writes.file().write_at(bytes.first, std::string_view(values, bytes.count));
      writes.add(block.dataset().name, bytes, block.checksum);
    }
    writes.file().sync();
  }

  Group group_;
  const CheckpointRequest& request_;
  std::string path_;
  std::string temporary_;
  std::vector<DatasetInfo> datasets_;
  std::map<std::string, std::size_t> numbers_;  ///< Of those, by name.
  std::vector<Block> blocks_;
  std::vector<float> scratch_;
};

}  // namespace

std::string publish_checkpoint(const Group& group, const CheckpointRequest& request) {
  return CheckpointWriter(group, request).run();
}

}  // namespace codistill
