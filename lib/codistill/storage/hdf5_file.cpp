#include "codistill/storage/hdf5_file.hpp"

#include <fcntl.h>
#include <hdf5.h>

#include <algorithm>
#include <cerrno>

#include "codistill/storage/files.hpp"

namespace codistill::hdf5 {
namespace {

Handle access_properties(const Checker& checker) {
  Handle properties = checker.own(H5Pcreate(H5P_FILE_ACCESS), "open");
  // Locks fail on some NFS and Lustre mounts, and no file is changed once others can see it.
  checker.check(H5Pset_file_locking(properties, false, true), "open");
  errno = 0;
  return properties;
}

/// Reads cut across chunks, which the default cache of 1 MB would unpack again and again. This much holds all
/// that a row touches.
std::size_t cache_bytes(const Shape& shape, const Shape& chunk) {
  double bytes = sizeof(double) * static_cast<double>(chunk[0]);
  for (std::size_t d = 1; d < shape.size(); ++d) {
    bytes *= static_cast<double>(divide_up(shape[d], std::max<Index>(chunk[d], 1)) * chunk[d]);
  }
  return static_cast<std::size_t>(std::clamp(bytes, 1e6, 4.0 * kPieceBytes));
}

std::string empty_file_image(const Handle& creation, const Handle& access, const Checker& checker) {
  constexpr std::size_t kIncrement = 4096;
  const Handle in_memory = checker.own(H5Pcopy(access), "write");
  checker.check(H5Pset_fapl_core(in_memory, kIncrement, false), "write");
  // HDF5 would first read a file of this name, so it is one that cannot exist.
  const Handle file = checker.own(H5Fcreate("/dev/null/empty", H5F_ACC_TRUNC, creation, in_memory), "write");
  checker.check(H5Fflush(file, H5F_SCOPE_LOCAL), "write");
  // Not H5Fget_file_image, which corrupts the superblock's checksum in older versions.
  void* memory = nullptr;
  hsize_t bytes = 0;
  checker.check(H5Fget_vfd_handle(file, in_memory, &memory), "write");
  checker.check(H5Fget_filesize(file, &bytes), "write");
  return {*static_cast<const char**>(memory), bytes};
}

}  // namespace

File File::open(const std::string& path, ExitCode code, const std::string& shown_as) {
  const Lock lock;
  const Checker checker{shown_as.empty() ? path : shown_as, code};
  const Handle properties = access_properties(checker);
  checker.check(H5Pset_sieve_buf_size(properties, 4096),
                "open");  // Or a few labels would cost a read of 64 kB.
  return {checker.own(H5Fopen(path.c_str(), H5F_ACC_RDONLY, properties), "read"), checker};
}

File File::create(const std::string& path, const std::string& shown_as) {
  const Lock lock;
  const Checker checker{shown_as, ExitCode::storage};
  const Handle properties = access_properties(checker);
  checker.check(H5Pset_libver_bounds(properties, H5F_LIBVER_V18, H5F_LIBVER_V18), "write");
  // Attributes stay in their objects' headers, which are verified as they are read. A heap has no checksum
  // for an attribute above 4 kB. Links keep HDF5's limit: a header is searched link by link, and moving a
  // thousand out of one takes it for ever.
  constexpr unsigned kMostInHeader = 1000;
  const Handle creation = checker.own(H5Pcreate(H5P_FILE_CREATE), "write");
  checker.check(H5Pset_attr_phase_change(creation, kMostInHeader, kMostInHeader), "write");
  // If the disk filled inside H5Fcreate, an HDF5 that was built with assertions would abort.
  const std::string empty = empty_file_image(creation, properties, checker);
  OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, shown_as).write(empty);
  return {checker.own(H5Fopen(path.c_str(), H5F_ACC_RDWR, properties), "write"), checker};
}

File File::open_in_parallel(const std::string& path, const std::string& shown_as, int communicator) {
  const Lock lock;
  const Checker checker{shown_as, ExitCode::storage};
  const Handle properties = access_properties(checker);
  checker.check(H5Pset_fapl_mpio(properties, MPI_Comm_f2c(communicator), MPI_INFO_NULL), "write");
  return {checker.own(H5Fopen(path.c_str(), H5F_ACC_RDWR, properties), "write"), checker};
}

std::vector<std::string> File::dataset_names() const {
  const Lock lock;
  std::vector<std::string> links;
  const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checker_.check(H5Lvisit(handle_, H5_INDEX_NAME, H5_ITER_NATIVE, collect, &links), "list the contents of");
  std::erase_if(links, [&](const std::string& name) { return !has(name); });
  std::ranges::sort(links);
  return links;
}

void File::verify_structures() const {
#ifndef H5_NO_DEPRECATED_SYMBOLS
  const Lock lock;
  const auto go_on = [](hid_t, const char*, const auto*, void*) -> herr_t { return 0; };
  checker_.check(H5Ovisit2(handle_, H5_INDEX_NAME, H5_ITER_NATIVE, go_on, nullptr, H5O_INFO_ALL),
                 "list the contents of");
#endif
}

bool File::has(const std::string& name) const {
  const Lock lock;
  const Handle object(H5Oopen(handle_, name.c_str(), H5P_DEFAULT));
  return object >= 0 ? H5Iget_type(object) == H5I_DATASET : H5Lexists(handle_, name.c_str(), H5P_DEFAULT) > 0;
}

Object File::object(const std::string& name) const {
  const Lock lock;
  const Checker checker = checker_for(name);
  return {checker.own(H5Oopen(handle_, name.c_str(), H5P_DEFAULT), "open"), checker};
}

Checker File::checker_for(const std::string& name) const {
  return {fmt::format("{}:{}{}", source(), name.starts_with('/') ? "" : "/", name), checker_.code};
}

Dataset File::dataset(const std::string& name) const {
  const Lock lock;
  const Checker checker = checker_for(name);
  const Handle access = checker.own(H5Pcreate(H5P_DATASET_ACCESS), "open");
  {
    Dataset plain(checker.own(H5Dopen2(handle_, name.c_str(), access), "open"), checker);
    const Shape chunk = plain.chunk_shape();
    if (chunk.empty()) return plain;
    constexpr std::size_t kCacheSlots = 10007;
    // With 1, chunks that were read only in part would stay forever.
    constexpr double kPreemption = 0.75;
    // Without a cache, just the wanted rows of a chunk are read.
    const std::size_t bytes = plain.needs_whole_chunks() ? cache_bytes(plain.shape(), chunk) : 0;
    checker.check(H5Pset_chunk_cache(access, kCacheSlots, bytes, kPreemption), "open");
  }
  return {checker.own(H5Dopen2(handle_, name.c_str(), access), "open"), checker};
}

Dataset File::create_dataset(const std::string& name, Type type, const Shape& shape) const {
  const Lock lock;
  return create_of_type(name, native(type), shape);
}

Dataset File::create_texts(const std::string& name, Index count, Index longest) const {
  const Lock lock;
  const Handle type = checker_.own(H5Tcopy(H5T_C_S1), "write");
  checker_.check(H5Tset_size(type, std::max<Index>(longest, 1)), "write");
  checker_.check(H5Tset_strpad(type, H5T_STR_NULLPAD), "write");
  checker_.check(H5Tset_cset(type, H5T_CSET_UTF8), "write");
  return create_of_type(name, type, {count});
}

Dataset File::create_of_type(const std::string& name, std::int64_t type, const Shape& shape) const {
  const Checker checker = checker_for(name);
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Handle space =
      checker.own(H5Screate_simple(static_cast<int>(shape.size()), extents.data(), nullptr), "create");
  const Handle link = checker.own(H5Pcreate(H5P_LINK_CREATE), "create");
  checker.check(H5Pset_create_intermediate_group(link, 1), "create");
  const Handle layout = checker.own(H5Pcreate(H5P_DATASET_CREATE), "create");
  checker.check(H5Pset_alloc_time(layout, H5D_ALLOC_TIME_EARLY), "create");
  checker.check(H5Pset_fill_time(layout, H5D_FILL_TIME_NEVER), "create");
  return {checker.own(H5Dcreate2(handle_, name.c_str(), type, space, link, layout, H5P_DEFAULT), "create"),
          checker};
}

void File::close() {
  const Lock lock;
  errno = 0;
  checker_.check(H5Fclose(handle_.release()), "finish writing");
}

}  // namespace codistill::hdf5
