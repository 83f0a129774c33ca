#include "compile/link.hpp"

#include <fcntl.h>

#include <set>
#include <unordered_map>

#include "compile/backends/linkers.hpp"
#include "compile/cache.hpp"
#include "compile/compile_error.hpp"
#include "compile/counters.hpp"
#include "compile/embedded.hpp"
#include "compile/launch_wrappers.hpp"
#include "compile/link_symbols.hpp"
#include "compile/options.hpp"
#include "compile/portable_cache.hpp"
#include "compile/settings.hpp"
#include "compile/toolkit.hpp"
#include "format/cubin.hpp"
#include "image/select.hpp"
#include "support/file.hpp"
#include "support/locked_singleton.hpp"
#include "support/log.hpp"
#include "support/text.hpp"
#include "support/trace.hpp"

namespace cumod::detail {
namespace {

/// The linker's recent errors by cache key. nvJitLink leaks memory when it fails, so a failed link is not repeated.
struct FailedLinks {
  static constexpr std::size_t max_count = 64;
  std::unordered_map<std::string, Error> errors;
};

bool is_linker_error(const Error& error) {
  return error.code() == ErrorCode::link_failed || error.code() == ErrorCode::compile_failed;
}

Bytes link_unless_known_to_fail(const std::string& key, const std::function<Bytes()>& link) {
  if (const LockedSingleton<FailedLinks> failures; failures->errors.contains(key))
    throw Error(failures->errors.at(key));
  try {
    return link();
  } catch (const Error& error) {
    if (!is_linker_error(error) || error.driver_result()) throw;  // The driver may fail transiently.
    const LockedSingleton<FailedLinks> failures;
    if (failures->errors.size() == FailedLinks::max_count) failures->errors.clear();
    failures->errors.emplace(key, error);
    throw;
  }
}

LinkInput::Kind get_link_input_kind(CodeKind kind, std::string_view content) {
  if (kind == CodeKind::cubin) return LinkInput::Kind::cubin;
  if (kind == CodeKind::ptx) return LinkInput::Kind::ptx;
  return content.starts_with(fatbin_magic) ? LinkInput::Kind::lto_fatbin : LinkInput::Kind::lto_ir;
}

/// Links a list of code objects into one cubin.
class LinkOperation {
 public:
  LinkOperation(std::span<const CodePointer> codes, std::string_view name, const CompileRequest& request)
      : codes_(codes), name_(name), request_(request), target_(request.target) {
    for (const CodePointer& code : codes) {
      const std::optional<Target> code_target = code->get_target();
      if (code_target && code_target->variant != Target::Variant::plain &&
          target_.variant != Target::Variant::specific) {
        target_ = request.get_compiler_target(*code_target);
      }
      calls_runtime_ |= code->get_description().dynamic_parallelism;
      has_lto_ir_ |= code->get_kind() == CodeKind::lto_ir;
    }
  }

  Bytes run() {
    if (calls_runtime_ || has_lto_ir_) wrappers_ = find_best_code(*get_launch_wrapper_image(), target_.sm);
    const PortableCacheFile portable_file([&] { return make_key("", {}); });
    if (const auto entry = portable_file.read(request_)) {
      ++get_compile_counters().cache_hit_count;
      return entry->content;
    }
    Bytes cubin = link_with_any_linker();
    portable_file.write({linker_->cuda_version / 1000, cubin});
    return cubin;
  }

 private:
  Digest make_key(std::string_view linker_version, ByteSpan runtime) const {
    Digest key{"link", linker_version, make_options_key(target_, request_.options), as_text(runtime)};
    for (const CodePointer& code : codes_) key.add(as_text(code->get_bytes().get_view()));
    if (wrappers_) key.add(as_text(wrappers_->get_bytes().get_view()));
    return key;
  }

  /// Returns the first linker that has not been tried and whose `cuda_version` exceeds `min_version`.
  std::optional<Linker> find_next_linker(int min_version) const {
    const auto is_candidate = [&](const Linker& linker) {
      return linker.cuda_version > min_version && request_.accepts_toolkit(linker.cuda_version / 1000) &&
             !tried_linkers_.contains(linker.version);
    };
    if (auto linker = find_nvjitlink_if(is_candidate)) return linker;
    // The driver cannot link LTO-IR. As the only linker, it reports that.
    if (!request_.driver_version || (has_lto_ir_ && linker_)) return std::nullopt;
    Linker linker = get_driver_linker();
    return is_candidate(linker) ? std::optional(std::move(linker)) : std::nullopt;
  }

  /// A linker may be too old for the target or an input, so a newer one repeats a failed link. Any other repeats the
  /// link of a linker that rejects the target.
  Bytes link_with_any_linker() {
    linker_ = find_next_linker(0);
    if (!linker_) {
      check_compilation_allowed(name_, request_.target);
      throw_error(ErrorCode::unsupported, "{} has to be linked, which without a GPU needs nvJitLink. {}", name_,
                  describe_toolkit_search());
    }
    while (true) {
      tried_linkers_.insert(linker_->version);
      try {
        return link_through_private_cache();
      } catch (const Error& error) {
        if (!is_linker_error(error) && error.code() != ErrorCode::unsupported) throw;
        std::optional<Linker> next_linker = find_next_linker(is_linker_error(error) ? linker_->cuda_version : 0);
        if (!next_linker) throw;
        log(LogLevel::info, "Trying {} after this error: {}", next_linker->version, error.what());
        linker_ = std::move(next_linker);
      }
    }
  }

  Bytes link_through_private_cache() {
    const auto runtime =
        calls_runtime_ || has_lto_ir_ ? find_library(device_runtime_name, linker_->toolkit) : std::nullopt;
    if (runtime) {
      runtime_ = File::open(*runtime, O_RDONLY).read();
    } else if (calls_runtime_) {
      check_compilation_allowed(name_, request_.target);
      throw_error(
          ErrorCode::link_failed,
          "{} uses dynamic parallelism and has to be linked with libcudadevrt.a, which was not found. {} A module "
          "linked ahead of time (nvcc -dlink) needs no toolkit.",
          name_, describe_toolkit_search());
    }
    const std::string hex_key = make_key(linker_->version, runtime_.get_view()).finish_hex();
    return get_or_compute({hex_key}, [&] { return link_with_diagnostics(hex_key); });
  }

  Bytes link_with(std::vector<LinkInput> libraries) const {
    LinkJob job{{}, target_, request_.options};
    for (const CodePointer& code : codes_)
      job.inputs.push_back(
          make_link_input(code->get_kind(), code->get_name(), std::string(as_text(code->get_bytes().get_view()))));
    std::ranges::move(libraries, std::back_inserter(job.inputs));
    return linker_->link(job);
  }

  Bytes link_without_wrappers() const {
    if (runtime_.size() == 0 || !find_runtime_code(runtime_, target_)) return link_with({});
    return link_with({{LinkInput::Kind::archive, device_runtime_name, runtime_}});
  }

  Bytes link() const {
    if (!wrappers_ || runtime_.size() == 0) return link_without_wrappers();
    std::size_t kernel_count = 0;
    for (const CodePointer& code : codes_) kernel_count += code->get_description().kernels.size();
    if (has_lto_ir_) {  // The kernels and imports of LTO-IR are known only after a link.
      Bytes cubin = link_without_wrappers();
      const Description description = parse_cubin(cubin.get_view());
      if (!description.dynamic_parallelism) return cubin;
      kernel_count = description.kernels.size();
    }
    try {
      return bind_child_table(link_with(make_wrapped_runtime(*wrappers_, runtime_, target_, kernel_count)));
    } catch (const Error& error) {
      // A linker older than the toolkit that built cumod rejects the wrappers, but may accept the other inputs.
      if (!mentions_wrapped_runtime(error.what(), *wrappers_) || find_next_linker(linker_->cuda_version)) throw;
      Bytes cubin = link_without_wrappers();
      log(LogLevel::warn, "{} is treated as a prelinked parent, because it does not link with the launch wrappers: {}",
          name_, escape_lines(error.what()));
      return cubin;
    }
  }

  Bytes link_with_diagnostics(const std::string& key) const {
    check_compilation_allowed(name_, request_.target);
    check_used_imports(codes_);
    const TraceRange trace("link", name_);
    ++get_compile_counters().link_count;
    log(LogLevel::info, "Linking {} for {} with {}.", name_, format_target(target_), linker_->version);
    try {
      return link_unless_known_to_fail(fmt::format("{} {}", key, name_), [&] { return link(); });
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unsupported) {
        throw_error(ErrorCode::unsupported, "{} cannot link {} for {}: {}", linker_->version, name_,
                    format_target(target_), escape_lines(error.what()));
      }
      if (!is_linker_error(error)) throw;
      if (error.code() == ErrorCode::compile_failed || reports_shared_memory_overflow(error.what())) {
        throw_compile_error(name_, target_, error.what());
      }
      check_all_imports(codes_);
      throw_error(ErrorCode::link_failed, "{} does not link for {} with {}:\n{}", name_, format_target(target_),
                  linker_->version, escape_lines(error.what()));
    }
  }

  std::span<const CodePointer> codes_;
  std::string_view name_;
  const CompileRequest& request_;
  Target target_;
  std::optional<Linker> linker_;
  std::set<std::string> tried_linkers_;
  bool calls_runtime_ = false;
  bool has_lto_ir_ = false;
  Bytes runtime_;
  CodePointer wrappers_;
};

}  // namespace

LinkInput make_link_input(CodeKind kind, std::string name, std::string content) {
  if (kind == CodeKind::ptx) content += '\0';
  return {get_link_input_kind(kind, content), std::move(name), Bytes::copy_from(as_bytes(content))};
}

CodePointer link_codes(std::span<const CodePointer> codes, const std::string& name, const CompileRequest& request) {
  check_defined_once(codes);
  std::vector<const CodeState*> inputs(codes.size());
  std::ranges::transform(codes, inputs.begin(), &CodePointer::get);
  return CodeState::from_compiler_output(name, LinkOperation(codes, name, request).run(), inputs);
}

}  // namespace cumod::detail
