#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inspect.hpp"
#include "text.hpp"

namespace cumod::tool {
namespace {

std::string format_requirements(const KernelInfo& kernel) {
  std::vector<std::string> items;
  const auto add_extent = [&](std::string_view label, const Dim3& extent) {
    if (extent.given()) items.push_back(fmt::format("{} {}x{}x{}", label, extent.x, extent.y, extent.z));
  };
  add_extent("block", kernel.required_block);
  add_extent("cluster", kernel.required_cluster);
  if (kernel.max_threads != 0) items.push_back(fmt::format("at most {} threads", kernel.max_threads));
  if (kernel.needs_cluster && !kernel.required_cluster.given()) items.emplace_back("needs a cluster size");
  if (kernel.max_cluster_blocks != 0)
    items.push_back(fmt::format("at most {} blocks per cluster", kernel.max_cluster_blocks));
  if (kernel.launches_children) items.emplace_back("launches children");
  if (kernel.local_bytes != 0) items.push_back(pluralize(kernel.local_bytes, "local byte"));
  if (const std::size_t spill_bytes = kernel.spill_store_bytes.value_or(0); spill_bytes != 0)
    items.push_back(pluralize(spill_bytes, "byte") + " of spill stores");
  for (const std::string& symbol : kernel.references)
    items.push_back("uses " + escape_unprintable(ReferenceInfo{symbol}.name()));
  return items.empty() ? "" : fmt::format("  [{}]", fmt::join(items, ", "));
}

/// Shows the parameter sizes if the symbol does not encode the types.
/// Returns a declaration such as "const float[4] weights", and adds its type to `types`.
std::string format_declaration(const VariableInfo& variable, const std::string& name, TypeList& types) {
  const TypeInfo& type = *variable.type;
  types.get_index(type);
  std::string text = type.name.empty() ? "(unnamed)" : type.name;
  if (variable.is_const) text = text.find('*') != std::string::npos ? text + " const" : "const " + text;
  if (!name.empty()) text += " " + name;
  if (variable.bit_count != 0) text += fmt::format(" : {} (from bit {})", variable.bit_count, variable.bit_offset);
  return escape_unprintable(text);
}

std::string format_signature(const Code& code, const KernelInfo& kernel, TypeList& types) {
  std::vector<std::string> parameters;
  for (const VariableInfo& parameter : code.find_parameter_types(kernel))
    parameters.push_back(format_declaration(parameter, parameter.name, types));
  if (!parameters.empty()) return fmt::format("{}({})", escape_unprintable(kernel.name()), fmt::join(parameters, ", "));
  std::string signature = escape_unprintable(kernel.signature());
  if (signature.ends_with(')')) return signature;
  for (const ParameterInfo& parameter : kernel.parameters) parameters.push_back(pluralize(parameter.size, "byte"));
  return fmt::format("{}({})", signature, fmt::join(parameters, ", "));
}

/// "%16" marks an integer or an address that the code assumes to be a multiple of 16.
std::string format_triton_signature(const KernelInfo& kernel, const TritonInfo& triton) {
  std::vector<std::string> arguments;
  arguments.reserve(triton.arguments.size());
  for (const auto& [name, type, divisibility] : triton.arguments) {
    arguments.push_back(fmt::format("{}{}{}{}", name, name.empty() ? "" : ": ", type,
                                    divisibility == 1 ? "" : fmt::format(" %{}", divisibility)));
  }
  return escape_unprintable(fmt::format("{}({})", kernel.symbol, fmt::join(arguments, ", ")));
}

std::string format_triton_configuration(const TritonInfo& triton) {
  std::vector<std::string> constants;
  constants.reserve(triton.constants.size());
  for (const auto& [name, value] : triton.constants) constants.push_back(fmt::format("{}={}", name, value));
  return escape_unprintable(fmt::format("Triton {}: {}; {} dynamic shared bytes, {} scratch bytes{}{}", triton.version,
                                        fmt::join(constants, ", "), triton.shared_bytes, triton.scratch_bytes,
                                        triton.cooperative ? ", cooperative" : "",
                                        triton.dependent ? ", dependent" : ""));
}

}  // namespace

std::string format_table(const CodeEntry& entry, const Matches& matches) {
  const Code& code = entry.code;
  const auto& [kernels, globals, references] = matches;
  std::string text =
      fmt::format("{}: {} for {}{}{}\n", entry.unit_name, get_kind_name(code.kind()), code.target().name(),
                  code.relocatable() ? ", relocatable" : "", code.dynamic_parallelism() ? ", dynamic parallelism" : "");
  const auto append_row = [&](const auto& first, const auto& second, const auto& third) {
    fmt::format_to(std::back_inserter(text), "  {:>12}  {:>12}  {}\n", first, second, third);
  };
  TypeList types;
  const std::optional<TritonInfo> triton = code.triton();
  if (triton) text += fmt::format("  {}\n", format_triton_configuration(*triton));
  if (!kernels.empty()) append_row("Registers", "Shared bytes", "Kernel");
  for (const KernelInfo* kernel : kernels) {
    append_row(code.kind() == CodeKind::ptx ? "-" : std::to_string(kernel->registers), kernel->static_shared_bytes,
               (triton ? format_triton_signature(*kernel, *triton) : format_signature(code, *kernel, types))
                   .append(format_requirements(*kernel)));
  }
  if (!globals.empty()) append_row("Space", "Bytes", "Global");
  for (const GlobalInfo* global : globals) {
    const VariableInfo* variable = code.find_global_type(*global);
    append_row(fmt::format("__{}__", get_space_name(global->space)), global->size_bytes,
               variable != nullptr ? format_declaration(*variable, global->name(), types)
                                   : escape_unprintable(global->name()));
  }
  types.for_each_type([&](const TypeInfo& type) {
    if (type.fields.empty()) return;
    append_row("Offset", "Bytes",
               fmt::format("{} {} ({})", type.kind == TypeKind::structure ? "struct" : "union",
                           type.name.empty() ? "(unnamed)" : escape_unprintable(type.name),
                           pluralize(type.size_bytes, "byte")));
    for (const VariableInfo& field : type.fields)
      append_row(field.offset_bytes, field.type->size_bytes, format_declaration(field, field.name, types));
  });
  if (!references.empty()) append_row("Kind", "", "Reference");
  for (const ReferenceInfo* reference : references)
    append_row(get_kind_name(reference->kind), "", escape_unprintable(reference->name()));
  if (code.kind() == CodeKind::lto_ir) text += "  Its kernels and globals are known only after linking.\n";
  return text;
}

}  // namespace cumod::tool
