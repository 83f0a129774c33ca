#include "registry/contract_list.hpp"

#include "image/lookup.hpp"
#include "image/triton_lookup.hpp"
#include "image/typed_lookup.hpp"
#include "registry/transaction_lock.hpp"
#include "support/text.hpp"
#include "symbols/type_layout.hpp"

namespace cumod::detail {

namespace {

/// A kernel or global, as its index in the description of a code object.
struct SymbolLocation {
  const CodeState& code;
  std::size_t index;

  const KernelInfo& get_kernel() const { return code.get_description().kernels[index]; }
  const GlobalInfo& get_global() const { return code.get_description().globals[index]; }
};

/// The units of one version of a plugin.
struct PluginUnits {
  const std::string& plugin;
  std::span<const CodePointer> units;

  SymbolLocation find_kernel(const std::string& name, std::optional<std::span<const ArgumentType>> signature) const {
    const CodeState& code = *units[find_defining_unit(units, SymbolKind::kernel, name, escape_string(plugin))];
    return {code, look_up_kernel(code, name, signature)};
  }
  SymbolLocation find_global(const std::string& name, GlobalType type = get_global_type<std::byte[]>()) const {
    const CodeState& code = *units[find_defining_unit(units, SymbolKind::global, name, escape_string(plugin))];
    return {code, look_up_global(code, name, type)};
  }
  bool has_symbol(SymbolKind kind, const std::string& name) const {
    return std::ranges::any_of(units,
                               [&](const CodePointer& code) { return !code->get_name_index(kind).find(name).empty(); });
  }
};

void check_same_layout(const std::string& name, const SymbolLocation& expected, const SymbolLocation& actual,
                       const std::optional<std::string>& difference) {
  if (!difference) return;
  throw_error(ErrorCode::invalid_argument, "{} in {} differs from that in {}: {}.", escape_string(name),
              actual.code.get_name(),
              expected.code.get_name() == actual.code.get_name() ? "the loaded version" : expected.code.get_name(),
              *difference);
}

void check_same_kernel(const std::string& name, const SymbolLocation& expected, const SymbolLocation& actual) {
  check_same_layout(name, expected, actual,
                    make_signature(expected.code, expected.get_kernel())
                        .find_difference(make_signature(actual.code, actual.get_kernel())));
}

void check_same_global(const std::string& name, const SymbolLocation& expected, const SymbolLocation& actual) {
  check_same_layout(name, expected, actual,
                    find_global_difference(name, find_global_type(expected.code, expected.get_global()),
                                           find_global_type(actual.code, actual.get_global())));
}

void check_triton_reference(const PluginUnits& plugin, const CodeState& reference) {
  const TritonKernel* expected = reference.get_triton();
  if (expected == nullptr || !is_triton_module(plugin.units)) {
    throw_error(ErrorCode::invalid_argument, "Only one of {} and {} has Triton's metadata.",
                escape_string(plugin.plugin), reference.get_name());
  }
  if (std::ranges::any_of(plugin.units,
                          [&](const CodePointer& code) { return expected->is_replaceable_by(*code->get_triton()); }))
    return;
  throw_error(ErrorCode::invalid_argument, "No variant has the constants of {} and accepts the arguments {}({}).",
              reference.get_name(), escape_string(expected->symbol), escape_string(expected->format_arguments()));
}

/// Calls `check` with a function for each kernel and global of `reference`, which throws if `plugin` violates it.
template <class Check>
void check_reference(const PluginUnits& plugin, const CodeState& reference, Check check) {
  if (reference.get_triton() != nullptr || is_triton_module(plugin.units))
    return check([&] { check_triton_reference(plugin, reference); });
  const std::vector<SourceName>& kernels = reference.get_name_index(SymbolKind::kernel).get_source_names();
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    // The signature selects an overload, and the name alone finds a kernel whose parameters differ.
    const std::string signature = kernels[index].signature();
    const std::string& name = plugin.has_symbol(SymbolKind::kernel, signature) ? signature : kernels[index].name;
    check([&] { check_same_kernel(name, {reference, index}, plugin.find_kernel(name, std::nullopt)); });
  }
  const std::vector<SourceName>& globals = reference.get_name_index(SymbolKind::global).get_source_names();
  for (std::size_t index = 0; index < globals.size(); ++index) {
    const std::string& name = globals[index].name;
    if (!plugin.has_symbol(SymbolKind::global, name)) continue;
    check([&] {
      const SymbolLocation expected{reference, index};
      check_same_global(name, expected, plugin.find_global(name));
      plugin.find_global(name, {expected.get_global().size_bytes, false});
    });
  }
}

}  // namespace

void check_contract(const std::string& plugin, std::span<const CodePointer> units, const Requirements& requirements,
                    std::span<const CodePointer> loaded_units) {
  std::string violations;
  const auto check = [&](const auto& check_symbol) {
    try {
      check_symbol();
    } catch (const Error& error) {
      violations += fmt::format("\n  {}", error.what());
    }
  };
  const PluginUnits candidate{plugin, units};
  const PluginUnits loaded{plugin, loaded_units};
  for (const Requirements::Kernel& kernel : requirements.kernels) {
    check([&] {
      if (is_triton_module(units)) {
        look_up_triton_variants(units, kernel.name, kernel.signature, escape_string(plugin));
        return;
      }
      const SymbolLocation found = candidate.find_kernel(kernel.name, kernel.signature);
      if (!loaded_units.empty())
        check_same_kernel(kernel.name, loaded.find_kernel(kernel.name, kernel.signature), found);
    });
  }
  for (const Requirements::Global& global : requirements.globals) {
    check([&] {
      if (!loaded_units.empty())
        check_same_global(global.name, loaded.find_global(global.name), candidate.find_global(global.name));
      candidate.find_global(global.name, global.type);
    });
  }
  for (const CodePointer& reference : requirements.reference_units) check_reference(candidate, *reference, check);
  if (!violations.empty())
    throw_error(ErrorCode::plugin_refused, "The plugin {} violates its contract:{}", escape_string(plugin), violations);
}

void ContractList::add_contract(PluginFilter filter, Requirements requirements) {
  const TransactionLock transaction_lock;
  for (const auto& [plugin, instance] : table_.list_all_instances()) {
    if (filter.matches(plugin)) check_contract(plugin, instance->get_module()->get_codes(), requirements);
  }
  entries_.push_back({std::move(filter), std::move(requirements)});
}

void ContractList::check_plugin(const std::string& plugin, std::span<const CodePointer> units,
                                std::span<const CodePointer> loaded_units) const {
  for (const Entry& entry : entries_) {
    if (entry.filter.matches(plugin)) check_contract(plugin, units, entry.requirements, loaded_units);
  }
}

}  // namespace cumod::detail
