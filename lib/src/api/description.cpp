#include <cumod/description.hpp>

#include "support/text.hpp"
#include "symbols/source_name.hpp"

namespace cumod {

std::string KernelInfo::name() const { return detail::demangle(symbol).name; }

std::string KernelInfo::signature() const { return detail::demangle(symbol).signature(); }

std::pair<std::string, std::string> KernelInfo::get_name_and_signature() const {
  const detail::SourceName source_name = detail::demangle(symbol);
  return {source_name.name, source_name.signature()};
}

std::vector<std::string> KernelInfo::parameter_types() const {
  return detail::demangle(symbol).take_parameter_types(parameters.size());
}

std::string GlobalInfo::name() const { return detail::demangle(symbol).name; }

std::string ReferenceInfo::name() const { return detail::demangle(symbol).name; }

std::string escape_unprintable(std::string_view text) { return detail::escape_string(text); }

}  // namespace cumod
