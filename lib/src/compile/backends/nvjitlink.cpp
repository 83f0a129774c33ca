#include <algorithm>

#include "compile/backends/linkers.hpp"
#include "compile/options.hpp"
#include "compile/settings.hpp"
#include "compile/toolkit.hpp"
#include "support/dedicated_thread.hpp"
#include "support/error.hpp"
#include "support/fork_detector.hpp"
#include "support/locked_singleton.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {
namespace {

/// The library's unversioned functions, which every release exports but its header hides. Each returns 0 on success.
struct NvJitLink {
  using Handle = struct nvJitLink*;
  int (*get_version)(unsigned* major, unsigned* minor);
  int (*create)(Handle*, std::uint32_t option_count, const char** options);
  int (*destroy)(Handle*);
  int (*add_data)(Handle, int type, const void* data, std::size_t size, const char* name);
  int (*complete)(Handle);
  int (*get_cubin_size)(Handle, std::size_t*);
  int (*get_cubin)(Handle, void*);
  int (*get_log_size)(Handle, std::size_t*);
  int (*get_log)(Handle, char*);
};

constexpr int nvjitlink_error_unrecognized_option = 1;
constexpr int nvjitlink_error_ptx_compile = 4;
constexpr int nvjitlink_error_unsupported_architecture = 17;

/// Returns the value of `nvJitLinkInputType`.
int get_nvjitlink_input_type(LinkInput::Kind kind) {
  switch (kind) {
    case LinkInput::Kind::cubin: return 1;
    case LinkInput::Kind::ptx: return 2;
    case LinkInput::Kind::lto_ir: return 3;
    case LinkInput::Kind::lto_fatbin: return 4;
    case LinkInput::Kind::archive: return 6;
  }
  return 0;
}

/// Returns nothing if `library` lacks a function.
std::optional<NvJitLink> find_nvjitlink_functions(const SharedLibrary& library) {
  NvJitLink api{};
  const bool is_complete =
      library.find("nvJitLinkVersion", api.get_version) && library.find("nvJitLinkCreate", api.create) &&
      library.find("nvJitLinkDestroy", api.destroy) && library.find("nvJitLinkAddData", api.add_data) &&
      library.find("nvJitLinkComplete", api.complete) &&
      library.find("nvJitLinkGetLinkedCubinSize", api.get_cubin_size) &&
      library.find("nvJitLinkGetLinkedCubin", api.get_cubin) &&
      library.find("nvJitLinkGetErrorLogSize", api.get_log_size) && library.find("nvJitLinkGetErrorLog", api.get_log);
  return is_complete ? std::optional(api) : std::nullopt;
}

Bytes link_with_nvjitlink(const NvJitLink& api, const LinkJob& job) {
  const std::string architecture = "-arch=" + format_target(job.target);
  const std::vector<BackendOption> backend_options = get_backend_options(job.options);
  std::vector<const char*> options{architecture.c_str()};
  for (const BackendOption& option : backend_options) options.push_back(option.flag.c_str());
  const auto is_lto = [](const LinkInput& input) {
    return input.kind == LinkInput::Kind::lto_ir || input.kind == LinkInput::Kind::lto_fatbin;
  };
  if (std::ranges::any_of(job.inputs, is_lto)) options.push_back("-lto");
  options.push_back("-no-cache");

  NvJitLink::Handle handle = nullptr;
  const ScopeExit destroy([&] {
    if (handle != nullptr) api.destroy(&handle);
  });
  const auto check_result = [&](int result) {
    if (result == 0) return;
    std::size_t size = 0;
    if (handle != nullptr) api.get_log_size(handle, &size);
    std::string log(size + 1, '\0');
    if (size > 0) api.get_log(handle, log.data());
    ErrorCode code = result == nvjitlink_error_ptx_compile ? ErrorCode::compile_failed : ErrorCode::link_failed;
    if (result == nvjitlink_error_unsupported_architecture) code = ErrorCode::unsupported;
    if (size > 1) throw_error(code, "{}", log.c_str());
    throw_error(code, "nvJitLink error {}", result);
  };
  const auto create = [&] { return api.create(&handle, static_cast<std::uint32_t>(options.size()), options.data()); };
  int status = create();
  if (status == nvjitlink_error_unrecognized_option) {  // nvJitLink 12.4 has no -no-cache.
    if (handle != nullptr) api.destroy(&handle);
    handle = nullptr;
    options.pop_back();
    status = create();
  }
  check_result(status);
  for (const LinkInput& input : job.inputs) {
    check_result(api.add_data(handle, get_nvjitlink_input_type(input.kind), input.bytes.get_view().data(),
                              input.bytes.size(), input.name.c_str()));
  }
  check_result(api.complete(handle));
  std::size_t size = 0;
  check_result(api.get_cubin_size(handle, &size));
  return Bytes::allocate_filled(size,
                                [&](std::span<std::byte> cubin) { check_result(api.get_cubin(handle, cubin.data())); });
}

/// When nvJitLink rejects an input, it can leave a recursive mutex locked, which blocks every other thread forever. So
/// one thread runs all links.
Bytes link_on_linker_thread(const NvJitLink& api, const LinkJob& job) {
  struct LinkerThread {
    std::optional<DedicatedThread> thread;
    ForkDetector fork_detector;
  };
  // This thread owns both outcomes, so the linker's thread never destroys one that is in use.
  Bytes cubin;
  std::exception_ptr error;
  std::future<void> completion;
  {
    const LockedSingleton<LinkerThread> linker;
    if (!linker->thread || linker->fork_detector.is_forked_child()) {
      linker->thread.emplace();
      linker->fork_detector = ForkDetector();
    }
    completion = linker->thread->submit([&] {
      try {
        cubin = link_with_nvjitlink(api, job);
      } catch (...) {
        error = std::current_exception();
      }
    });
  }
  completion.get();
  if (error) std::rethrow_exception(error);
  return cubin;
}

}  // namespace

std::optional<Linker> find_nvjitlink_if(const std::function<bool(const Linker&)>& is_acceptable) {
  std::optional<Linker> result;
  visit_toolkit_libraries("nvJitLink", [&](const ToolkitLibrary& file) {
    const std::optional<NvJitLink> api = find_nvjitlink_functions(file.library);
    unsigned major = 0;
    unsigned minor = 0;
    if (!api || api->get_version(&major, &minor) != 0) return false;
    Linker linker{fmt::format("nvJitLink {}.{}", major, minor), static_cast<int>(major * 1000 + minor * 10),
                  [functions = *api](const LinkJob& job) { return link_on_linker_thread(functions, job); },
                  file.toolkit};
    if (is_acceptable(linker)) result = std::move(linker);
    return result.has_value();
  });
  return result;
}

std::optional<Linker> find_nvjitlink(const CompileRequest& request) {
  if (!get_compiler_settings().portable_cache_directory.empty()) return std::nullopt;
  const auto is_too_new = [&](const Linker& linker) { return !request.accepts_toolkit(linker.cuda_version / 1000); };
  if (!request.accepts_toolkit(max_toolkit_major_version) && find_nvjitlink_if(is_too_new)) return std::nullopt;
  return find_nvjitlink_if([](const Linker&) { return true; });
}

}  // namespace cumod::detail
