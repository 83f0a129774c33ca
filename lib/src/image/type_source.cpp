#include "image/type_source.hpp"

#include "format/dwarf_types.hpp"
#include "format/type_section.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace cumod::detail {

std::shared_ptr<const TypeSource> make_type_section_source(Bytes section, std::string image_name) {
  const auto read = [section = std::move(section), name = std::move(image_name)]() -> TypeSource::TablePointer {
    try {
      if (auto table = parse_type_section(section.get_view())) return std::make_shared<TypeTable>(std::move(*table));
    } catch (const Error& error) {
      rethrow_with_prefix(name + " ", error);
    }
    log(LogLevel::warn, "The type section of {} is ignored: its version is above {}. Upgrade cumod to check its types.",
        name, type_section_version);
    return nullptr;
  };
  return std::make_shared<TypeSource>(TypeDetail::full, read);
}

std::shared_ptr<const TypeSource> make_dwarf_type_source(Bytes code, CodeKind kind, const Description& description,
                                                         std::string image_name) {
  std::vector<std::string> symbols;
  symbols.reserve(description.kernels.size() + description.globals.size());
  for (const KernelInfo& kernel : description.kernels) symbols.push_back(kernel.symbol);
  for (const GlobalInfo& global : description.globals) symbols.push_back(global.symbol);
  const auto read_types = kind == CodeKind::cubin ? read_cubin_dwarf_types : read_ptx_dwarf_types;
  return make_optional_type_source(TypeDetail::full, [read_types, code = std::move(code), symbols = std::move(symbols),
                                                      name = std::move(image_name)] {
    try {
      return std::make_shared<TypeTable>(read_types(code.get_view(), symbols));
    } catch (const Error& error) {
      rethrow_with_prefix(name + " ", error);
    }
  });
}

std::shared_ptr<const TypeSource> make_optional_type_source(TypeDetail detail,
                                                            std::function<TypeSource::TablePointer()> read) {
  return std::make_shared<TypeSource>(detail, [read = std::move(read)]() -> TypeSource::TablePointer {
    try {
      return read();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_image) throw;
      log(LogLevel::warn, "Cannot read the types for checking arguments. {}", error.what());
      return nullptr;
    }
  });
}

}  // namespace cumod::detail
