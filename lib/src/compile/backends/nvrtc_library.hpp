#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compile/request.hpp"
#include "compile/toolkit.hpp"

namespace cumod::detail {

/// The arguments of one call of NVRTC.
struct NvrtcJob {
  std::string text;
  std::string path;  ///< The file name in diagnostics and in `__FILE__`.
  std::vector<std::string> options;
  std::vector<std::pair<const char*, const char*>> headers;  ///< The name and text of each header in memory.
  std::span<const std::string> name_expressions;
};

struct NvrtcResult {
  static constexpr int compilation_error = 6;

  int status;  ///< The result of `nvrtcCompileProgram`; 0 on success.
  std::string log;
  std::string output{};  ///< A line with the symbol of each name expression, followed by the PTX.
};

/// One installed version of NVRTC. Thread-safe.
class Nvrtc {
 public:
  /// Returns the first NVRTC that supports the target and the driver of `request`, or else the one that supports the
  /// closest older target. Throws `unsupported` for the source called `name`.
  static Nvrtc select(const CompileRequest& request, std::string_view name);

  /// Returns a second instance of this library, whose front end runs concurrently with this one's; one instance runs
  /// one at a time. The first call copies the library into memory. Returns this instance if that fails.
  Nvrtc get_second_instance() const;

  /// Returns the major and the minor version.
  std::pair<int, int> get_version() const { return version_; }
  const ToolkitLibrary& get_file() const { return file_; }
  /// Returns the highest supported architecture up to `sm`, or 0 if there is none.
  int find_closest_architecture(int sm) const;

  /// Throws `compile_failed` if a call other than `nvrtcCompileProgram` fails.
  NvrtcResult compile(const NvrtcJob& job) const;

 private:
  explicit Nvrtc(ToolkitLibrary file) : file_(std::move(file)) {}
  /// Returns false if the library lacks a function.
  bool find_functions();

  using Program = struct NvrtcProgram*;
  /// Each function returns 0 on success.
  struct Functions {
    int (*get_version)(int* major, int* minor);
    int (*get_architecture_count)(int*);
    int (*get_architectures)(int*);
    int (*create)(Program*, const char* text, const char* name, int, const char* const*, const char* const*);
    int (*destroy)(Program*);
    int (*add_name)(Program, const char* expression);
    int (*compile)(Program, int option_count, const char* const* options);
    int (*get_lowered_name)(Program, const char* expression, const char** symbol);
    int (*get_ptx_size)(Program, std::size_t*);
    int (*get_ptx)(Program, char*);
    int (*get_log_size)(Program, std::size_t*);
    int (*get_log)(Program, char*);
  };

  ToolkitLibrary file_;
  Functions api_{};
  std::pair<int, int> version_;
};

}  // namespace cumod::detail
