#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compile/request.hpp"
#include "image/select.hpp"

namespace cumod::detail {

/// One unit of an image for one GPU. It is loaded as one `CUmodule`.
struct CompiledUnit {
  SelectedUnit input;
  /// A linked cubin, or PTX that only the driver can compile. Null if `CompilePolicy` deferred the compilation.
  CodePointer output;
};

/// An image for one GPU: the stage between an `Image` and a `Module`.
struct CompiledImage {
  ImagePointer image;
  CompileOptions options;           ///< Includes the equivalent options of source, for the driver's compiler.
  std::vector<CompiledUnit> units;  ///< Never empty.

  /// Returns for each unit the code object that describes its kernels and globals.
  std::vector<CodePointer> list_codes() const;
};

/// The units that `compile_image` compiles. The others are left to `compile_unit`.
enum class CompilePolicy {
  all_units,
  single_unit,        ///< The unit, if there is only one.
  undescribed_units,  ///< Source and LTO-IR, whose kernels and globals are unknown before compilation.
};

/// Selects the code of `image` for `request`, links the units that depend on each other into one, and compiles the
/// units that `policy` specifies. If a compiler or linker rejects a code object, the unit's next usable one replaces
/// it. Results are cached for the lifetime of `image`. Never waits for the GPU. If `request.driver_version` is set, a
/// context must be current for the driver's linker.
CompiledImage compile_image(const ImageState& image, const CompileRequest& request, CompilePolicy policy);

/// Returns the `CompiledUnit::output` for `unit`. Caches and requires a context like `compile_image`.
CodePointer compile_unit(const SelectedUnit& unit, const CompileRequest& request);

/// Compiles the best code object of `unit` whose output is not in `rejected_outputs`, the outputs that the driver did
/// not load. Returns nothing if no such code object compiles. Caches and requires a context like `compile_image`.
std::optional<CompiledUnit> compile_next_candidate(const ImagePointer& unit,
                                                   std::span<const CodePointer> rejected_outputs,
                                                   const CompileRequest& request);

/// Logs a warning that `output` is used because better code failed with `rejection`.
void log_fallback(const CodeState& output, const Error& rejection);

/// Returns whether `error` means that a compiler or linker did not accept its input, so that another input may work.
bool is_input_rejected(const Error& error);

/// Links `units` into one cubin named `name`, with the fallback of `compile_image`. Requires a context like it.
CodePointer link_units(std::vector<SelectedUnit> units, const std::string& name, const CompileRequest& request);

/// Links the relocatable code of `inputs` into one cubin. Requires a context like `compile_image`.
CodePointer link_images(std::span<const ImagePointer> inputs, const CompileRequest& request);

}  // namespace cumod::detail
