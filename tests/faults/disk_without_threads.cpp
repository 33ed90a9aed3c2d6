// The disk of disk.cpp, under an MPI that lets only the main thread call it.
#include <mpi.h>

#include "disk.cpp"

extern "C" int MPI_Init_thread(int* argc, char*** argv, int /*required*/, int* provided) {
  return PMPI_Init_thread(argc, argv, MPI_THREAD_FUNNELED, provided);
}
