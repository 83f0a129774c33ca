// An NVTX injection library, as a profiler has one. It prints each range in a domain as "[name" and "]".
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

nvtxDomainHandle_t create_domain(const char* name) {
  static char domain = 0;
  std::printf("domain %s\n", name);
  return reinterpret_cast<nvtxDomainHandle_t>(&domain);
}

int push_range(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* attributes) {
  return std::printf("[%s", attributes->message.ascii);
}

int pop_range(nvtxDomainHandle_t /*domain*/) { return std::printf("]"); }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks up this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto set_callback = [&](NvtxCallbackIdCore2 id, auto* function) {
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(reinterpret_cast<void*>(function));
  };
  set_callback(NVTX_CBID_CORE2_DomainCreateA, create_domain);
  set_callback(NVTX_CBID_CORE2_DomainRangePushEx, push_range);
  set_callback(NVTX_CBID_CORE2_DomainRangePop, pop_range);
  return 1;
}
