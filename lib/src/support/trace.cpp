#include "support/trace.hpp"

#include <nvtx3/nvToolsExt.h>
#include <spdlog/fmt/fmt.h>

namespace cumod::detail {
namespace {

/// Returns null unless a profiler is attached.
nvtxDomainHandle_t get_trace_domain() {
  static auto* const domain = nvtxDomainCreateA("cumod");
  return domain;
}

}  // namespace

TraceRange::TraceRange(const char* action, std::string_view subject) {
  if (get_trace_domain() == nullptr) return;
  const std::string name = subject.empty() ? action : fmt::format("{} {}", action, subject);
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof attributes;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name.c_str();
  nvtxDomainRangePushEx(get_trace_domain(), &attributes);
}

TraceRange::~TraceRange() {
  if (get_trace_domain() != nullptr) nvtxDomainRangePop(get_trace_domain());
}

}  // namespace cumod::detail
