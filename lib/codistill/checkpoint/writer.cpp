#include "codistill/checkpoint/writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <optional>
#include <utility>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/storage/direct_reader.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// So many bytes stay in the processor's cache between two passes over them.
constexpr Index kCachedBytes = 512 << 10;

bool all_finite(const void* values, Index count) {
  constexpr std::uint32_t kExponent = 0x7F800000;
  std::uint32_t odd = 0;
  for (const float value : std::span(static_cast<const float*>(values), count)) {
    odd |= (std::bit_cast<std::uint32_t>(value) & kExponent) == kExponent ? 1 : 0;
  }
  return odd == 0;
}

class Publication {
 public:
  Publication(Group group, std::string path, const std::vector<const Snapshot*>& snapshots, Pulse& pulse)
      : group_(std::move(group)),
        path_(std::move(path)),
        temporary_(from_root(group_, temporary_name_for(path_))),
        pulse_(pulse) {
    for (const Snapshot* snapshot : snapshots) {
      snapshot->wait();
      for (const Snapshot::Piece& piece : snapshot->pieces()) {
        add(piece, snapshot->datasets()[piece.dataset].type);
      }
      datasets_.insert(datasets_.end(), snapshot->datasets().begin(), snapshot->datasets().end());
    }
  }

  ~Publication() {
    if (group_.rank() == 0) unlink(temporary_.c_str());
  }

  void run(hdf5::Attributes attributes) {
    const auto non_finite = failure_of([&] {
      for (Block& block : blocks_) examine(block, std::get<Index>(attributes.at("step")));
    });
    agree_on(group_, non_finite, false);
    add_up_checksums();
    attributes[kVersionAttribute] = kFormatVersion;
    attributes[kMetadataChecksum] = Index{metadata_checksum(attributes, datasets_)};
    on_first_rank(group_, [&] { lay_out_file(attributes); });
    write_in_parallel();
    together(group_, [&] { read_back(); });
    on_first_rank(group_, [&] { rename_durably(temporary_, path_); });
  }

 private:
  struct Block : Snapshot::Piece {
    hdf5::Type type;
    std::uint32_t checksum = 0;

    Range bytes() const { return {elements.first * size_of(type), elements.count * size_of(type)}; }
    Range place_in(const hdf5::Dataset& stored) const {
      return {stored.offset() + bytes().first, bytes().count};
    }
  };

  void add(const Snapshot::Piece& piece, hdf5::Type type) {
    hdf5::Dataset::for_each_piece(piece.elements, type, [&](Range part) {
      const Index offset = (part.first - piece.elements.first) * size_of(type);
      blocks_.push_back(
          {{datasets_.size() + piece.dataset, part, static_cast<const std::byte*>(piece.values) + offset},
           type});
    });
  }

  void examine(Block& block, Index step) const {
    for (Index i = 0; i < divide_up(block.bytes().count, kCachedBytes); ++i) {
      const Range part = Range{0, block.bytes().count}.block(i, kCachedBytes);
      const Bytes bytes(static_cast<const std::byte*>(block.values) + part.first, part.count);
      block.checksum = crc32_of(bytes, block.checksum);
      if (block.type == hdf5::Type::float32 && !all_finite(bytes.data(), part.count / size_of(block.type))) {
        throw Error(ExitCode::numerical,
                    "{} is not finite at step {}, and was not saved. Lower --lr, or set --clip-norm.",
                    datasets_[block.dataset].name, step);
      }
    }
    pulse_.beat();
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

  // One rank writes all the metadata, so that no collective call can meet a full disk.
  void lay_out_file(const hdf5::Attributes& attributes) const {
    Index bytes = 16 << 10;
    for (const DatasetInfo& dataset : datasets_) bytes += dataset.bytes() + 1024;
    for (const auto& [name, value] : attributes) {
      bytes += value.index() == 1 ? std::ssize(std::get<1>(value)) : 0;
    }
    const OpenFile room(temporary_, O_WRONLY | O_CREAT | O_EXCL);
    room.reserve(bytes);  // HDF5 does not recover from failing to create a file, so find out first.
    hdf5::File file = hdf5::File::create(temporary_, path_);
    room.reserve(bytes);  // Creating it gave the space back.
    for (const auto& [name, value] : attributes) file.set_attribute(name, value);
    for (const DatasetInfo& dataset : datasets_) {
      file.create_dataset(dataset.name, dataset.type, dataset.shape)
          .set_attribute(kDatasetChecksum, Index{dataset.checksum});
    }
    file.close();
  }

  void write_in_parallel() const {
    std::optional<OpenFile> on_disk;
    together(group_, [&] { on_disk.emplace(temporary_, O_WRONLY); });
    std::optional<hdf5::File> file;
    std::optional<Error> failure;
    group_.with_communicator([&](int communicator) {
      failure = failure_of([&] { file = hdf5::File::open_in_parallel(temporary_, path_, communicator); });
    });
    if (reduced(group_, failure ? 1 : 0, Reduction::max) == 0) {
      failure = failure_of([&] { write_blocks(*file, *on_disk); });
      group_.with_communicator([&](int) {
        const auto closing = failure_of([&] { file->close(); });
        if (!failure) failure = closing;
      });
    } else if (file) {
      file->abandon();
    }
    agree_on(group_, failure ? failure : failure_of([&] { on_disk->sync(); }));
  }

  void write_blocks(const hdf5::File& file, const OpenFile& on_disk) const {
    // Enough is under way that the disk never idles, and so little that the final sync cannot look like a
    // hang.
    constexpr std::size_t kBlocksUnderWay = 4;
    constexpr Index kLargeBytes = 1 << 20;
    std::vector<Range> sent;
    for (const Block& block : blocks_) {
      const hdf5::Dataset dataset = file.dataset(datasets_[block.dataset].name);
      dataset.write(block.elements, block.type, block.values);
      pulse_.beat();
      if (block.bytes().count < kLargeBytes) continue;
      sent.push_back(block.place_in(dataset));
      on_disk.write_back(sent.back(), false);
      if (sent.size() > kBlocksUnderWay) on_disk.write_back(sent[sent.size() - 1 - kBlocksUnderWay], true);
    }
  }

  void read_back() const {
    DirectReader disk(temporary_);
    if (group_.rank() == 0) {
      const CheckpointReader verifies_the_metadata(temporary_);
    }
    const auto file = hdf5::File::open(temporary_, ExitCode::storage);
    for (const Block& block : blocks_) {
      const std::string& name = datasets_[block.dataset].name;
      if (disk.checksum(block.place_in(file.dataset(name))) != block.checksum) {
        throw storage_error(
            "/{} reads back differently from what was written. The disk may be full or failing.", name);
      }
      pulse_.beat();
    }
  }

  Group group_;
  std::string path_;
  std::string temporary_;
  Pulse& pulse_;
  std::vector<DatasetInfo> datasets_;
  std::vector<Block> blocks_;
};

}  // namespace

void publish_checkpoint(const Group& group, const std::string& path, hdf5::Attributes attributes,
                        const std::vector<const Snapshot*>& snapshots, Pulse& pulse) {
  try {
    Publication(group, path, snapshots, pulse).run(std::move(attributes));
  } catch (const SharedError& error) {
    if (error.code() == ExitCode::numerical) throw;
    throw SharedError(storage_error("{} was not saved: {}", path, error.what()));
  }
}

}  // namespace codistill
