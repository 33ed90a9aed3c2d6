#include <cuda.h>
#include <dlfcn.h>

// Kokkos calls a few functions of libcuda, which comes with the driver. Linked to it, the executable would
// not even start on a login node. These take their place, and load the driver when Kokkos first needs it.
namespace {

template <class... Arguments>
CUresult call_driver(const char* symbol, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = driver != nullptr ? dlsym(driver, symbol) : nullptr;
  if (function == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

// cuda.h renames some of these with macros, so the names are taken after their expansion.
#define CODISTILL_QUOTED(name) #name
#define CODISTILL_SYMBOL(name) CODISTILL_QUOTED(name)

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call_driver(CODISTILL_SYMBOL(cuStreamGetCtx), stream, context);
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return call_driver(CODISTILL_SYMBOL(cuCtxPushCurrent), context);
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  return call_driver(CODISTILL_SYMBOL(cuCtxPopCurrent), context);
}
CUresult cuCtxGetDevice(CUdevice* device) { return call_driver(CODISTILL_SYMBOL(cuCtxGetDevice), device); }
