#pragma once

#include <functional>
#include <optional>
#include <string>

#include "codistill/storage/hdf5_dataset.hpp"
#include "codistill/storage/location.hpp"

namespace codistill {

class CheckpointReader;

/// What tells one checkpoint from another.
struct Head {
  std::optional<Index> number;  ///< best.h5 has none.
  Index step = 0;
  Index epoch = 0;
  std::string run_id;
  Index checksum = 0;  ///< Of the metadata, and so of every dataset's checksum.
};

/// Runs work on the thread that may call HDF5, and waits for it.
using OnHdf5Thread = std::function<void(const std::function<void()>&)>;
inline void on_this_thread(const std::function<void()>& work) { work(); }

Head head_of(const CheckpointReader& reader);

/// A damaged file's head is missing, and `damage` says why.
struct Glance {
  std::optional<Head> head;
  std::string damage;
  hdf5::Attributes attributes;
};

/// It fetches the start of the file, and seldom more. Throws if the transfer fails, or the format is newer.
Glance glance_from_afar(const Location& file, const OnHdf5Thread& on_hdf5_thread);
/// The same, but a local file is opened where it is.
Glance glance_at(const Location& file, const OnHdf5Thread& on_hdf5_thread = on_this_thread);

/// Runs work on a checkpoint, and returns what is wrong with the file. Other failures are thrown.
std::optional<std::string> damage_in(const std::function<void()>& work);

}  // namespace codistill
