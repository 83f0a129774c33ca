#include "compile/backends/nvrtc.hpp"

#include <future>
#include <sstream>

#include "compile/backends/precompiled_headers.hpp"
#include "compile/cache.hpp"
#include "compile/compile_error.hpp"
#include "compile/counters.hpp"
#include "compile/headers.hpp"
#include "compile/portable_cache.hpp"
#include "compile/result_cache.hpp"
#include "compile/settings.hpp"
#include "compile/source_options.hpp"
#include "compile/standard_headers.hpp"
#include "compile/system_headers.hpp"
#include "compile/type_embedding.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/text.hpp"
#include "support/trace.hpp"

namespace cumod::detail {
namespace {

constexpr std::pair first_version_with_cache{12, 9};

/// Parsing smaller headers twice in turn takes less time than loading a second instance of NVRTC. The headers that
/// every source may read have over half this size.
constexpr std::size_t min_second_instance_header_bytes = 2 << 20;

constexpr const char* device_runtime_header = "cuda_device_runtime_api.h";

/// Returns the architecture-specific variant of `target` if it has one, unless `target` already specifies a variant.
Target get_source_target(Target target) {
  constexpr int first_sm_with_variants = 90;
  if (target.variant == Target::Variant::plain && target.sm >= first_sm_with_variants)
    target.variant = Target::Variant::specific;
  return target;
}

/// Returns the user's headers in memory, and the standard headers that no header of the user replaces. NVRTC prefers a
/// header in memory to a file.
std::vector<std::pair<const char*, const char*>> list_memory_headers(const Source& source,
                                                                     const Headers& user_headers) {
  std::vector<std::filesystem::path> directories = get_include_directories(source);
  for (const NvrtcOption& option : parse_nvrtc_options(source.options)) {
    if (option.has_name({"I", "include-path"})) directories.emplace_back(option.value);
  }
  std::vector<std::pair<const char*, const char*>> headers;
  headers.reserve(source.options.headers.size() + get_standard_headers().size());
  for (const auto& [name, text] : source.options.headers) headers.emplace_back(name.c_str(), text.c_str());
  for (const StandardHeader& header : get_standard_headers()) {
    const auto has_header = [&](const std::filesystem::path& directory) {
      std::error_code ignored_error;
      return std::filesystem::is_regular_file(directory / header.name, ignored_error);
    };
    if (!source.options.headers.contains(header.name) && !user_headers.relative_names.contains(header.name) &&
        std::ranges::none_of(directories, has_header)) {
      headers.emplace_back(header.name.c_str(), header.text.c_str());
    }
  }
  return headers;
}

/// The inputs of a compilation that do not depend on the toolkit.
struct SourceJob {
  const CodeState& code;
  const CompileRequest& request;
  bool relocatable;
  Headers user_headers;

  /// Returns a key that depends on no tool and on no directory.
  Digest make_portable_key() const {
    const Source& source = code.get_source();
    Digest key{"source",
               source.path.filename().native(),
               as_text(code.get_bytes().get_view()),
               user_headers.digest,
               format_target(get_source_target(request.target)),
               request.options.line_info ? "line_info" : "",
               relocatable ? "relocatable" : ""};
    const std::vector<std::string> omissions(source.options.with_types ? 0 : 1, "types");
    for (const auto& list : {source.options.options, source.options.instantiate, omissions}) {
      key.add(std::to_string(list.size()));
      for (const std::string& element : list) key.add(element);
    }
    return key;
  }

  /// Converts an `NvrtcResult::output` to PTX.
  CodePointer parse_output(const Bytes& output) const {
    const std::size_t end = as_text(output.get_view()).find('\n') + 1;
    std::istringstream symbols(std::string(as_text(output.get_view().first(end))));
    Aliases aliases;
    for (const std::string& expression : code.get_source().options.instantiate) {
      symbols >>
          aliases.emplace_back(canonicalize_name(expression.substr(expression.starts_with('&') ? 1 : 0)), "").second;
    }
    return CodeState::from_bytes(code.get_name(), CodeKind::ptx, output.slice(output.get_view().subspan(end)),
                                 std::move(aliases));
  }
};

/// Returns the first line of `PortableEntry::dependencies` for the headers in `toolkit_directories`.
std::string format_header_version(const std::vector<std::filesystem::path>& toolkit_directories) {
  return fmt::format("{}\n", read_header_version(toolkit_directories).value_or(0));
}

/// Returns whether the headers on the include path match `dependencies`. The headers of a toolkit of another version
/// are part of another compiler, and are not compared.
bool are_dependencies_unchanged(const Source& source, std::string_view dependencies) {
  const std::size_t manifest_start = dependencies.find('\n') + 1;
  std::vector<std::filesystem::path> toolkit_directories;
  for (const Toolkit& toolkit : list_toolkits()) {
    toolkit_directories = toolkit.find_include_directories();
    if (!toolkit_directories.empty() && dependencies.starts_with(format_header_version(toolkit_directories))) break;
    toolkit_directories.clear();
  }
  return matches_manifest(dependencies.substr(manifest_start), get_include_directories(source), toolkit_directories);
}

/// Returns null if `file` has no usable entry for `job`.
CodePointer read_portable_ptx(const SourceJob& job, const PortableCacheFile& file) {
  const std::optional<PortableEntry> entry = file.read(job.request);
  if (!entry) return nullptr;
  if (!are_dependencies_unchanged(job.code.get_source(), as_text(entry->dependencies.get_view()))) {
    log(LogLevel::info, "The portable cache entry of {} is ignored, because a header has changed.",
        job.code.get_name());
    return nullptr;
  }
  return get_or_compile(job.code, Digest({"portable", as_text(entry->content.get_view())}).finish_hex(), [&] {
    ++get_compile_counters().cache_hit_count;
    return job.parse_output(entry->content);
  });
}

class NvrtcCompilation {
 public:
  explicit NvrtcCompilation(const SourceJob& job)
      : job_(job),
        source_(job.code.get_source()),
        nvrtc_(Nvrtc::select(job.request, job.code.get_name())),
        target_(get_source_target(job.request.target)),
        options_(source_.options.options) {
    // PTX for an older architecture runs on a GPU that this NVRTC does not support.
    if (const int sm = nvrtc_.find_closest_architecture(target_.sm); sm != target_.sm) target_ = {sm};
    const std::vector<NvrtcOption> user_options = parse_nvrtc_options({.options = options_});
    const auto has_option = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::any_of(user_options, [&](const NvrtcOption& option) { return option.has_name(names); });
    };
    if (!has_option({"arch", "gpu-architecture"}))
      options_.push_back("-arch=" + replace_all(format_target(target_), "sm_", "compute_"));
    if (!has_option({"std"})) options_.emplace_back("-std=c++20");
    if (job.request.options.line_info && !has_option({"lineinfo", "generate-line-info"}))
      options_.emplace_back("-lineinfo");
    // NVRTC's own cache calls cuInit, after which a forked child cannot use CUDA.
    if (nvrtc_.get_version() >= first_version_with_cache && !has_option({"no-cache"}))
      options_.emplace_back("--no-cache");
    has_type_compilation_ = source_.options.with_types && !has_option({"G", "device-debug"});
    is_relocatable_ = has_option({"rdc", "relocatable-device-code", "dc", "device-c"});
    if (job.relocatable && !std::exchange(is_relocatable_, true)) options_.emplace_back("-rdc=true");
    for (const auto& directory : get_include_directories(source_))
      options_.push_back(fmt::format("-I{}", directory.native()));
    for (const auto& directory : toolkit_directories_) options_.push_back(fmt::format("-I{}", directory.native()));
  }

  /// Compiles through the private cache, and writes the result to `portable_file`.
  CodePointer run(const PortableCacheFile& portable_file) {
    if (!job_.user_headers.is_complete) return job_.parse_output(compile());
    SystemHeaders system_headers = find_included_system_headers(job_.user_headers);
    snapshot_ = {std::move(system_headers.files), system_headers.size_bytes,
                 job_.user_headers.digest + system_headers.digest};
    snapshot_->files.insert(snapshot_->files.end(), job_.user_headers.files.begin(), job_.user_headers.files.end());
    const auto [major, minor] = nvrtc_.get_version();
    Digest key{"nvrtc",
               fmt::format("{}.{}", major, minor),
               source_.path.native(),
               as_text(job_.code.get_bytes().get_view()),
               snapshot_->digest,
               has_type_compilation_ ? "with types" : ""};
    for (const auto* arguments : {&std::as_const(options_), &source_.options.instantiate}) {
      for (const std::string& argument : *arguments) key.add(argument);
    }
    const std::string hex_key = std::move(key).finish_hex();
    std::optional<Bytes> uncacheable_result;
    const auto compile_for_cache = [&] {
      Bytes result = compile();
      if (are_headers_unchanged()) return result;
      uncacheable_result = result;
      throw_error(ErrorCode::io, "A header of {} changed during compilation, so the result cannot be cached.",
                  job_.code.get_name());
    };
    if (portable_file.is_writable()) {
      const Bytes output = get_or_compute({hex_key}, compile_for_cache);
      const std::string dependencies = format_header_version(toolkit_directories_) + system_headers.manifest;
      portable_file.write({major, output, Bytes::copy_from(as_bytes(dependencies))});
      return job_.parse_output(output);
    }
    try {
      return get_or_compile(job_.code, hex_key,
                            [&] { return job_.parse_output(get_or_compute({hex_key}, compile_for_cache)); });
    } catch (const Error&) {
      if (!uncacheable_result) throw;
      return job_.parse_output(*uncacheable_result);
    }
  }

 private:
  SystemHeaders find_included_system_headers(const Headers& user_headers) const {
    std::set<std::string> names = user_headers.include_names;
    names.emplace(device_runtime_header);
    return find_system_headers(names, get_include_directories(source_), toolkit_directories_);
  }

  bool are_headers_unchanged() const {
    const Headers user_headers = find_headers(job_.code);
    return user_headers.digest + find_included_system_headers(user_headers).digest == snapshot_->digest;
  }

  /// Returns an `NvrtcResult::output`.
  Bytes compile() const {
    const std::string& name = job_.code.get_name();
    check_compilation_allowed(name, job_.request.target);
    const TraceRange trace("compile source", name);
    ++get_compile_counters().nvrtc_count;
    log(LogLevel::info, "Compiling {} to PTX for {}.", name, format_target(target_));
    NvrtcJob job{std::string(as_text(job_.code.get_bytes().get_view())), source_.path, options_,
                 list_memory_headers(source_, job_.user_headers), source_.options.instantiate};
    std::future<NvrtcResult> debug_result;
    if (has_type_compilation_) {
      debug_result = std::async([this, debug_job = job]() mutable {
        debug_job.options.emplace_back("-G");
        const bool has_large_headers = snapshot_ && snapshot_->size_bytes >= min_second_instance_header_bytes;
        return run_nvrtc(has_large_headers ? nvrtc_.get_second_instance() : nvrtc_, std::move(debug_job));
      });
    }
    const NvrtcResult result = run_nvrtc(nvrtc_, std::move(job));
    if (result.status != 0) throw_compile_error(name, target_, result.log);
    if (!result.log.empty()) log(LogLevel::info, "{}", escape_lines(result.log));
    const Bytes output = Bytes::copy_from(as_bytes(result.output));
    return debug_result.valid() ? append_debug_types(output, debug_result.get()) : output;
  }

  NvrtcResult run_nvrtc(const Nvrtc& nvrtc, NvrtcJob job) const {
    // A precompiled header fixes the identifier that keeps the static symbols of relocatable variants distinct.
    NvrtcResult result =
        snapshot_ && !is_relocatable_
            ? compile_with_precompiled_header(nvrtc, job, *snapshot_, [&] { return are_headers_unchanged(); })
            : nvrtc.compile(job);
    if (result.status == NvrtcResult::compilation_error && job_.user_headers.include_names.contains("cuda.h")) {
      // That header has CUtensorMap, but also declares host functions.
      job.options.emplace_back("--device-as-default-execution-space");
      result = nvrtc.compile(job);
    }
    if (result.status == NvrtcResult::compilation_error) {
      // Dynamic parallelism needs these options. They are not the default, because relocatable code is slower.
      if (!is_relocatable_) job.options.emplace_back("-rdc=true");
      job.options.push_back(fmt::format("--pre-include={}", device_runtime_header));
      NvrtcResult retry = nvrtc.compile(job);
      // Without the toolkit's headers, the retry may fail on the include before it reaches the error in the source.
      if (retry.status == 0 || !toolkit_directories_.empty()) result = std::move(retry);
    }
    return result;
  }

  /// Returns `output` with the types in `debug_result`. Source that tests `__CUDACC_DEBUG__` may have none.
  Bytes append_debug_types(const Bytes& output, const NvrtcResult& debug_result) const {
    try {
      if (debug_result.status != 0) throw_compile_error(job_.code.get_name(), target_, debug_result.log);
      return append_types(output.get_view(), std::array{job_.parse_output(output)},
                          std::array{job_.parse_output(Bytes::copy_from(as_bytes(debug_result.output)))});
    } catch (const Error& error) {
      if (debug_result.status != 0 && debug_result.status != NvrtcResult::compilation_error) throw;
      log(LogLevel::warn, "{} gets no type information from a compilation with -G. {}", job_.code.get_name(),
          error.what());
      return output;
    }
  }

  const SourceJob& job_;
  const Source& source_;
  Nvrtc nvrtc_;
  Target target_;
  std::vector<std::string> options_;
  std::vector<std::filesystem::path> toolkit_directories_ = find_toolkit_include_directories(nvrtc_.get_file().toolkit);
  std::optional<HeaderSnapshot> snapshot_;  ///< Set if all headers are known.
  bool is_relocatable_ = false;
  bool has_type_compilation_ = false;
};

}  // namespace

CodePointer compile_to_ptx(const CodeState& source, const CompileRequest& request, bool relocatable) {
  const SourceJob job{source, request, relocatable, find_headers(source)};
  const PortableCacheFile portable_file([&] { return job.make_portable_key(); });
  if (job.user_headers.is_complete) {
    if (CodePointer ptx = read_portable_ptx(job, portable_file)) return ptx;
  } else if (portable_file.is_writable()) {
    throw_error(
        ErrorCode::unsupported,
        "{} cannot be stored in a portable cache, because a macro, __has_include or an option selects a header. "
        "Name each header in an #include directive.",
        source.get_name());
  }
  try {
    return NvrtcCompilation(job).run(portable_file);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unsupported) check_compilation_allowed(source.get_name(), request.target);
    throw;
  }
}

}  // namespace cumod::detail
