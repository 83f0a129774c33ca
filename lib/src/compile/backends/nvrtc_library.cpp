#include "compile/backends/nvrtc_library.hpp"

#include <fcntl.h>

#include <algorithm>
#include <clocale>
#include <list>
#include <map>

#include "support/error.hpp"
#include "support/file.hpp"
#include "support/locked_singleton.hpp"
#include "support/log.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {

Nvrtc Nvrtc::select(const CompileRequest& request, std::string_view name) {
  std::optional<Nvrtc> best;
  int best_sm = 0;
  std::string reasons;
  visit_toolkit_libraries("nvrtc", [&](const ToolkitLibrary& file) {
    Nvrtc candidate(file);
    if (!candidate.find_functions()) return false;
    const auto [major, minor] = candidate.version_;
    const int sm = candidate.find_closest_architecture(request.target.sm);
    if (sm == 0 || !request.accepts_toolkit(major)) {
      const std::string reason = fmt::format("NVRTC {}.{} is too new for {}. ", major, minor,
                                             sm == 0 ? format_target(request.target) : "the driver");
      if (!contains(reasons, reason)) reasons += reason;
    } else if (sm > best_sm) {
      best = std::move(candidate);
      best_sm = sm;
    }
    return best_sm == request.target.sm;
  });
  if (best) return *std::move(best);
  throw_error(ErrorCode::unsupported, "{} is CUDA source, which needs NVRTC. {}{}", name, reasons,
              describe_toolkit_search());
}

Nvrtc Nvrtc::get_second_instance() const {
  struct Instances {
    std::map<std::filesystem::path, Nvrtc> by_path;
    std::list<File> copies;  ///< They stay open, because dlopen would return the same library for a reused path.
  };
  const LockedSingleton<Instances> instances;
  const auto [entry, is_new] = instances->by_path.try_emplace(file_.path, *this);
  if (!is_new) return entry->second;
  try {
    // dlopen returns the first instance for any path of the same file.
    File copy = File::create_memfd();
    copy.append_file(File::open(file_.path, O_RDONLY));
    const std::optional<SharedLibrary> library = SharedLibrary::open(copy.get_descriptor_path());
    if (!library) throw_error(ErrorCode::io, "Cannot load its copy: {}.", escape_string(::dlerror()));
    instances->copies.push_back(std::move(copy));
    Nvrtc second({*library, file_.path, file_.toolkit});
    if (second.find_functions()) entry->second = std::move(second);
  } catch (const Error& error) {
    log(LogLevel::info, "One instance of NVRTC compiles both code and types. {}", error.what());
  }
  return entry->second;
}

bool Nvrtc::find_functions() {
  const SharedLibrary& library = file_.library;
  return library.find("nvrtcVersion", api_.get_version) &&
         library.find("nvrtcGetNumSupportedArchs", api_.get_architecture_count) &&
         library.find("nvrtcGetSupportedArchs", api_.get_architectures) &&
         library.find("nvrtcCreateProgram", api_.create) && library.find("nvrtcDestroyProgram", api_.destroy) &&
         library.find("nvrtcAddNameExpression", api_.add_name) && library.find("nvrtcCompileProgram", api_.compile) &&
         library.find("nvrtcGetLoweredName", api_.get_lowered_name) &&
         library.find("nvrtcGetPTXSize", api_.get_ptx_size) && library.find("nvrtcGetPTX", api_.get_ptx) &&
         library.find("nvrtcGetProgramLogSize", api_.get_log_size) &&
         library.find("nvrtcGetProgramLog", api_.get_log) && api_.get_version(&version_.first, &version_.second) == 0;
}

int Nvrtc::find_closest_architecture(int sm) const {
  int count = 0;
  if (api_.get_architecture_count(&count) != 0) return 0;
  std::vector<int> architectures(static_cast<std::size_t>(count));
  api_.get_architectures(architectures.data());
  int closest_sm = 0;
  for (const int architecture : architectures) {
    if (architecture <= sm) closest_sm = std::max(closest_sm, architecture);
  }
  return closest_sm;
}

NvrtcResult Nvrtc::compile(const NvrtcJob& job) const {
  const auto check_result = [&](int result) {
    if (result != 0)
      throw_error(ErrorCode::compile_failed, "NVRTC failed on {} with error {}.", escape_string(job.path), result);
  };
  // NVRTC opens this library by name, and some builds have no run path to their own directory.
  SharedLibrary::open(file_.path.parent_path() /
                      fmt::format("libnvrtc-builtins.so.{}.{}", version_.first, version_.second));
  // NVRTC before 12.6.2 leaves the calling thread in the C locale.
  const ScopeExit restore_locale([locale = ::uselocale(nullptr)] { ::uselocale(locale); });
  std::vector<const char*> header_names;
  std::vector<const char*> header_texts;
  for (const auto& [name, text] : job.headers) {
    header_names.push_back(name);
    header_texts.push_back(text);
  }
  Program program = nullptr;
  check_result(api_.create(&program, job.text.c_str(), job.path.c_str(), static_cast<int>(header_names.size()),
                           header_texts.data(), header_names.data()));
  const ScopeExit destroy([&] { api_.destroy(&program); });
  const auto read_text = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check_result(get_size(program, &size));
    std::string text(size + 1, '\0');
    if (size > 1) check_result(get(program, text.data()));
    return text.erase(text.find('\0'));
  };
  for (const std::string& expression : job.name_expressions) check_result(api_.add_name(program, expression.c_str()));
  std::vector<const char*> arguments(job.options.size());
  std::ranges::transform(job.options, arguments.begin(), &std::string::c_str);
  const int status = api_.compile(program, static_cast<int>(arguments.size()), arguments.data());
  NvrtcResult result{status, read_text(api_.get_log_size, api_.get_log)};
  if (status != 0) return result;

  for (const std::string& expression : job.name_expressions) {
    const char* symbol = nullptr;
    check_result(api_.get_lowered_name(program, expression.c_str(), &symbol));
    result.output += fmt::format("{} ", symbol);
  }
  result.output.append("\n").append(read_text(api_.get_ptx_size, api_.get_ptx));
  return result;
}

}  // namespace cumod::detail
