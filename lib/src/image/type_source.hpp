#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <cumod/image.hpp>

#include "format/description.hpp"
#include "support/bytes.hpp"
#include "support/lazy.hpp"

namespace cumod::detail {

enum class TypeDetail {
  full,     ///< Names and layouts, from a type section or DWARF.
  scalars,  ///< The scalar types in PTX.
};

/// A type table that is read on first use. The code that is compiled from a code object shares its sources, so a source
/// must not own that code object. Thread-safe.
class TypeSource {
 public:
  using TablePointer = std::shared_ptr<const TypeTable>;

  /// `read` may return null.
  TypeSource(TypeDetail detail, std::function<TablePointer()> read) : detail_(detail), read_(std::move(read)) {}

  TypeDetail get_detail() const { return detail_; }
  /// Returns null if the source has no types. Throws `invalid_image` if a type section is corrupt.
  const TypeTable* get_table() const { return table_.get(read_).get(); }

 private:
  TypeDetail detail_;
  std::function<TablePointer()> read_;
  Lazy<TablePointer> table_;
};

using TypeSources = std::vector<std::shared_ptr<const TypeSource>>;

/// Returns the source for the type `section` of the image with the escaped name `image_name`.
std::shared_ptr<const TypeSource> make_type_section_source(Bytes section, std::string image_name);

/// Returns the source for the DWARF in the cubin or PTX `code`.
std::shared_ptr<const TypeSource> make_dwarf_type_source(Bytes code, CodeKind kind, const Description& description,
                                                         std::string image_name);

/// Returns a source for types that the code runs without. If `read` throws `invalid_image`, that is only logged.
std::shared_ptr<const TypeSource> make_optional_type_source(TypeDetail detail,
                                                            std::function<TypeSource::TablePointer()> read);

}  // namespace cumod::detail
