#pragma once

#include <string_view>
#include <vector>

#include "image/image.hpp"

namespace cumod::detail {

/// Which code objects rank first: cubins, or the formats that a compiler takes.
enum class CodePreference { cubin, compilable };

/// A unit with its best code object for one GPU.
struct SelectedUnit {
  ImagePointer image;
  CodePointer code;
};

/// Returns the best code object of `image` for a GPU of architecture `sm`, or null.
CodePointer find_best_code(const ImageState& image, int sm, CodePreference preference = CodePreference::cubin);

/// Returns the code objects of `image` that run on a GPU of architecture `sm`, from the best to the worst.
std::vector<CodePointer> list_usable_codes(const ImageState& image, int sm, CodePreference preference);

/// Returns `find_best_code(image, sm)`. Throws `incompatible_image`, naming `device_name`, if that is null.
CodePointer select_code(const ImageState& image, int sm, std::string_view device_name);

/// Returns the units of `image` that a GPU of architecture `sm` needs; at least one. Units without kernels and globals
/// are omitted unless a link may need them, and so is a copy of the device runtime. Throws `incompatible_image`, naming
/// `device_name`, or `invalid_image`.
std::vector<SelectedUnit> select_units(const ImageState& image, int sm, std::string_view device_name);

/// Removes the units that must be linked with each other from `units`, which is the result of `select_units`, and
/// returns the inputs of each link. These units import symbols, or `image` has their link only for other GPUs.
std::vector<std::vector<SelectedUnit>> extract_link_groups(const ImageState& image, int sm,
                                                           std::vector<SelectedUnit>& units);

/// Throws `incompatible_image` with the reason why each code object of `image` does not run on `sm`.
[[noreturn]] void throw_incompatible_image(const ImageState& image, int sm, std::string_view device_name);

/// Throws `ambiguous_name` unless `unit_count`, the number of units of `image` for `device_name`, is 1.
void check_single_unit(const ImageState& image, std::size_t unit_count, std::string_view device_name);

/// Returns false if `code` is a linked cubin.
bool may_be_link_input(const CodeState& code);

/// Returns whether `unit` was built with `-rdc=true`. Its cubins show that; PTX without imports does not.
bool has_relocatable_cubin(const ImageState& unit);

/// Returns whether `code` is the relocatable code of libcudadevrt.a. A host file with dynamic parallelism has a copy.
bool is_device_runtime(const CodeState& code);

/// Returns whether the linked cubin `output` has the symbols of the relocatable code `input`.
bool was_linked_into(const CodeState& input, const CodeState& output);

}  // namespace cumod::detail
