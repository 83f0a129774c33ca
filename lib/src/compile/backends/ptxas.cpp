#include "compile/backends/ptxas.hpp"

#include <charconv>
#include <map>

#include "compile/cache.hpp"
#include "compile/compile_error.hpp"
#include "compile/counters.hpp"
#include "compile/options.hpp"
#include "compile/portable_cache.hpp"
#include "compile/settings.hpp"
#include "compile/toolkit.hpp"
#include "format/elf.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/locked_singleton.hpp"
#include "support/log.hpp"
#include "support/subprocess.hpp"
#include "support/text.hpp"
#include "support/trace.hpp"

namespace cumod::detail {
namespace {

/// Returns "13.0, V13.0.88", for example. The result is cached by file identity, so a warm start runs no subprocess.
std::string get_ptxas_release(const std::filesystem::path& program) {
  const FileStamp stamp = FileStamp::from_path(program);
  const std::string identity =
      fmt::format("{} {} {} {}", program.native(), stamp.identity.second, stamp.size, stamp.changed.count());
  struct ReleaseCache {
    std::map<std::string, std::string> releases;
  };
  const LockedSingleton<ReleaseCache> cache;
  std::string& release = cache->releases[identity];
  if (!release.empty()) return release;
  const Bytes result = get_or_compute({"release", identity}, [&] {
    constexpr std::string_view marker = "release ";
    const std::string output = run_tool({program, "--version"}).log;
    const std::size_t start = output.find(marker);
    if (start == std::string::npos || output.find('\n', start) == std::string::npos) {
      throw_error(ErrorCode::io, "{} --version printed no release number: {}", escape_string(program.native()),
                  escape_lines(output));
    }
    const std::string_view suffix = std::string_view(output).substr(start + marker.size());
    return Bytes::copy_from(as_bytes(suffix.substr(0, suffix.find('\n'))));
  });
  return release = as_text(result.get_view());
}

int parse_major_version(std::string_view release) {
  int major_version = 0;
  std::from_chars(release.data(), release.data() + release.size(), major_version);
  return major_version;
}

/// The exit status is 0 if the application ignores SIGCHLD, so missing output counts as a failure too.
bool has_failed(const ToolResult& result) { return result.status != 0 || result.output.size() == 0; }

/// Returns whether `command` rejects an empty module of `ptx_version`. The cause is then the version or the target.
bool rejects_empty_module(const std::vector<std::string>& command, std::string_view ptx_version) {
  const ToolResult result = run_tool(command, as_bytes(fmt::format(".version {}\n.target sm_50\n", ptx_version)));
  return result.status >= 0 && has_failed(result);
}

/// Throws `unsupported`, with the log as the message, if this `ptxas` does not support the PTX version or `target`.
Bytes run_ptxas(std::vector<std::string> command, std::span<const std::string> extra_flags, const CodeState& ptx,
                Target target) {
  check_compilation_allowed(ptx.get_name(), target);
  if (!has_descriptor_paths()) throw_error(ErrorCode::io, "Cannot pass files to ptxas: /proc is not mounted.");
  const TraceRange trace("compile PTX", ptx.get_name());
  ++get_compile_counters().ptxas_count;
  log(LogLevel::info, "Compiling {} for {}.", ptx.get_name(), format_target(target));
  command.insert(command.end(), {tool_input_path, "-o", tool_output_path});
  std::vector<std::string> full_command = command;
  full_command.insert(full_command.end(), extra_flags.begin(), extra_flags.end());
  const ToolResult result = run_tool(full_command, ptx.get_bytes().get_view());
  const std::string ptxas_log = replace_all(result.log, tool_input_path, ptx.get_name());
  if (has_failed(result)) {
    if (rejects_empty_module(command, ptx.get_description().ptx_version))
      throw_error(ErrorCode::unsupported, "{}", escape_lines(ptxas_log));
    throw_compile_error(ptx.get_name(), target, ptxas_log);
  }
  // A cubin ends in its ELF tables, so valid tables show that ptxas was not killed while it wrote the output.
  try {
    const Elf cubin(result.output.get_view());
  } catch (const Error&) {
    throw_compile_error(
        ptx.get_name(), target,
        fmt::format("ptxas exited after writing an incomplete cubin of {} bytes. It may have been killed.\n{}",
                    result.output.size(), ptxas_log));
  }
  if (!ptxas_log.empty()) log(LogLevel::info, "{}", escape_lines(ptxas_log));
  return result.output;
}

/// Returns the key of the cubin that `tool` generates.
Digest make_ptxas_key(std::string_view tool, const CodeState& ptx, const CompileRequest& request,
                      std::span<const std::string> extra_flags) {
  const Target target = request.get_compiler_target(ptx.get_target().value());
  Digest key{"ptxas", tool, as_text(ptx.get_bytes().get_view()), make_options_key(target, request.options)};
  for (const std::string& flag : extra_flags) key.add(flag);
  return key;
}

/// Compiles with the `ptxas` at `program` through the private cache.
std::variant<PortableEntry, PtxasUnavailable> compile_with_program(const std::filesystem::path& program,
                                                                   const CodeState& ptx, const CompileRequest& request,
                                                                   std::span<const std::string> extra_flags) {
  const Target target = request.get_compiler_target(ptx.get_target().value());
  std::vector<std::string> command{program, "-arch=" + format_target(target)};
  for (const BackendOption& option : get_backend_options(request.options)) command.push_back(option.flag);
  std::string release;
  try {
    release = get_ptxas_release(program);
    if (!request.accepts_toolkit(parse_major_version(release)))
      return PtxasUnavailable{fmt::format("ptxas {} is newer than the driver.", release)};
    return PortableEntry{parse_major_version(release),
                         get_or_compute(make_ptxas_key(release, ptx, request, extra_flags),
                                        [&] { return run_ptxas(command, extra_flags, ptx, target); })};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io) return PtxasUnavailable{error.what()};
    if (error.code() != ErrorCode::unsupported || release.empty()) throw;
    return PtxasUnavailable{fmt::format("ptxas {} does not support PTX ISA {} for {}:\n{}", release,
                                        ptx.get_description().ptx_version, format_target(target), error.what())};
  }
}

}  // namespace

std::variant<Bytes, PtxasUnavailable> compile_with_ptxas(const CodeState& ptx, const CompileRequest& request,
                                                         std::span<const std::string> extra_flags) {
  const PortableCacheFile portable_file([&] { return make_ptxas_key("", ptx, request, extra_flags); });
  if (const auto entry = portable_file.read(request)) {
    ++get_compile_counters().cache_hit_count;
    return entry->content;
  }
  std::string reasons;
  for (const Toolkit& toolkit : list_toolkits()) {
    const auto program = toolkit.find_program("ptxas");
    if (!program) continue;
    const auto result = compile_with_program(*program, ptx, request, extra_flags);
    if (const auto* entry = std::get_if<PortableEntry>(&result)) {
      portable_file.write(*entry);
      return entry->content;
    }
    reasons.append(reasons.empty() ? "" : "\n").append(std::get<PtxasUnavailable>(result).reason);
  }
  check_compilation_allowed(ptx.get_name(), request.target);
  return PtxasUnavailable{reasons.empty() ? "There is no ptxas. " + describe_toolkit_search() : reasons};
}

bool has_compatible_ptxas(const CompileRequest& request) {
  if (!get_compiler_settings().portable_cache_directory.empty()) return false;
  bool is_installed = false;
  for (const Toolkit& toolkit : list_toolkits()) {
    const auto program = toolkit.find_program("ptxas");
    if (!program) continue;
    try {
      if (!request.accepts_toolkit(parse_major_version(get_ptxas_release(*program)))) return false;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::io) throw;
      return false;
    }
    is_installed = true;
  }
  return is_installed;
}

}  // namespace cumod::detail
