// Built as libcuda.so.1. It passes the driver's two exported functions on to the test program.
#include <cuda.h>

extern "C" {

void* fake_driver_entry_point(const char* symbol, int version);
CUresult fake_driver_version(int* version);

CUresult cuDriverGetVersion(int* driverVersion) { return fake_driver_version(driverVersion); }

CUresult cuGetProcAddress(const char* symbol, void** pfn, int cudaVersion, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*symbolStatus*/) {
  *pfn = fake_driver_entry_point(symbol, cudaVersion);
  return CUDA_SUCCESS;
}
}
