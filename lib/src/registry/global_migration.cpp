#include "registry/global_migration.hpp"

#include <algorithm>

#include "image/initial_state.hpp"
#include "registry/field_migration.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {

namespace {

struct GlobalVariable {
  std::shared_ptr<const Resource> memory;
  InitialValue initial;
};

/// The globals of all units of one version.
struct ModuleGlobals {
  explicit ModuleGlobals(const ModuleState& module) {
    for (std::size_t unit_index = 0; unit_index < module.get_unit_count(); ++unit_index) {
      const LoadedModule& unit = *module.get_unit(unit_index);
      InitialState& initial = initial_states.emplace_back(read_initial_state(*unit.get_code()));
      has_indirect_calls |= initial.has_indirect_calls;
      const std::vector<SourceName>& names = unit.get_code()->get_name_index(SymbolKind::global).get_source_names();
      for (std::size_t index = 0; index < names.size(); ++index) {
        const auto memory = unit.get_global(index);
        by_name[names[index].name].push_back({memory, initial.values[memory->info->symbol]});
      }
    }
  }

  std::map<std::string, std::vector<GlobalVariable>> by_name;
  std::vector<InitialState> initial_states;
  bool has_indirect_calls = false;
};

AddressRanges query_addresses(const ModuleState& module, const ModuleGlobals& variables) {
  AddressRanges addresses;
  for (std::size_t index = 0; index < module.get_unit_count(); ++index) {
    for (const auto& [symbol, value] : variables.initial_states[index].values) {
      CUdeviceptr start = 0;
      std::size_t size = 0;
      const CUresult result =
          cuda().cuModuleGetGlobal.call_unchecked(&start, &size, module.get_unit(index)->get_native(), symbol.c_str());
      if (result == CUDA_ERROR_NOT_FOUND) continue;
      cuda().cuModuleGetGlobal.check(result);
      addresses.add(start, size);
    }
  }
  return addresses;
}

std::size_t hash_name(const std::string& name) { return std::hash<std::string>()(name); }

class GlobalMigrator {
 public:
  GlobalMigrator(const ModuleState& old_module, const ModuleState& new_module, const MigrationRules& rules)
      : rules_(rules),
        stream_(new_module.get_context()->get_service_stream()),
        old_globals_(old_module),
        new_globals_(new_module),
        old_addresses_(query_addresses(old_module, old_globals_)) {}

  MigrationResult run(NameHashes removed_names, std::vector<ResetGlobal>& reset) && {
    const auto report_reset = [&](const std::string& name, std::string reason) {
      if (std::ranges::count(reset, name, &ResetGlobal::name) == 0) reset.push_back({name, std::move(reason)});
    };
    const ScopeExit wait_for_copies([&] { cuda().cuStreamSynchronize.call_unchecked(stream_); });
    for (const auto& [name, variables] : new_globals_.by_name) {
      const auto same_name_globals = old_globals_.by_name.find(name);
      if (same_name_globals == old_globals_.by_name.end()) {
        const auto removed = std::ranges::lower_bound(removed_names, hash_name(name));
        if (removed != removed_names.end() && *removed == hash_name(name)) {
          report_reset(name, "the previous version did not define it");
          removed_names.erase(removed);
        }
        continue;
      }
      for (const GlobalVariable& variable : variables) {
        const GlobalVariable* old = find_predecessor(variable, variables.size(), same_name_globals->second);
        if (old == nullptr) {
          report_reset(name, "its name is ambiguous");
        } else if (auto reason = migrate_global(name, *old, variable)) {
          report_reset(name, std::move(*reason));
        }
      }
    }
    cuda().cuStreamSynchronize(stream_);
    for (const auto& [name, variables] : old_globals_.by_name) {
      if (!new_globals_.by_name.contains(name))
        removed_names.insert(std::ranges::lower_bound(removed_names, hash_name(name)), hash_name(name));
    }
    return {std::move(old_addresses_), std::move(removed_names)};
  }

 private:
  /// Returns the global in `same_name_globals` that corresponds to `variable`, or null if that is ambiguous. Static
  /// variables with one name in several translation units are matched by symbol. The new version has `count` of them.
  static const GlobalVariable* find_predecessor(const GlobalVariable& variable, std::size_t count,
                                                const std::vector<GlobalVariable>& same_name_globals) {
    if (count == 1 && same_name_globals.size() == 1) return same_name_globals.data();
    const auto get_symbol = [](const GlobalVariable& other) -> const std::string& {
      return other.memory->info->symbol;
    };
    if (std::ranges::count(same_name_globals, get_symbol(variable), get_symbol) != 1) return nullptr;
    return &*std::ranges::find(same_name_globals, get_symbol(variable), get_symbol);
  }

  /// Copies what it can of the value of `old` to `next`. Returns why it did not copy all of it, if there is a reason.
  std::optional<std::string> migrate_global(const std::string& name, const GlobalVariable& old,
                                            const GlobalVariable& next) const {
    const std::optional<MigrationRule> rule = rules_.find_rule(name);
    if (rule == MigrationRule::reset) return "reset_on_reload names it";
    const bool may_hold_function =
        old.initial.points_to_code ||
        ((old_globals_.has_indirect_calls || new_globals_.has_indirect_calls) && rule != MigrationRule::keep);
    if (old.memory->variable == nullptr || next.memory->variable == nullptr) {
      if (old.memory->size_bytes != next.memory->size_bytes)
        return fmt::format("its size changed from {} to {} bytes", old.memory->size_bytes, next.memory->size_bytes);
      if (old.initial.points_to_code) return "it points to a function of the old version";
      if (may_hold_function) return "the plugin has indirect calls, and keep_on_reload does not name it";
      return copy_value(old, next);
    }

    if (next.memory->variable->is_const) {
      if (!old.memory->variable->is_const) return "it became const";
      if (old.initial.hash != next.initial.hash) return "its initial value changed";
      return std::nullopt;
    }
    const FieldMigration fields(*old.memory->variable->type, *next.memory->variable->type, may_hold_function);
    std::optional<std::string> reason = fields.is_plain_copy() ? copy_value(old, next) : fields.find_reset_reason();
    if (!fields.has_fields() || (fields.is_plain_copy() && !reason)) return reason;
    auto old_initial = old.initial.make_comparable_bytes(old.memory->size_bytes);
    auto new_initial = next.initial.make_comparable_bytes(next.memory->size_bytes);
    if (!old_initial || !new_initial) {  // PTX does not tell which field has another initial value.
      if (fields.is_plain_copy() && old.initial.hash != next.initial.hash) return reason;
      old_initial = new_initial = std::vector<std::byte>();
    }
    const std::vector<std::byte> old_value = download_value(*old.memory);
    std::vector<std::byte> new_value = download_value(*next.memory);
    reason = fields.migrate({old_value, new_value, *old_initial, *new_initial},
                            [&](ByteSpan bytes) { return points_into_old_version(bytes); });
    cuda().cuMemcpyHtoDAsync(next.memory->value, new_value.data(), new_value.size(), stream_);
    cuda().cuStreamSynchronize(stream_);
    return reason;
  }

  /// Queues a copy between two variables of the same layout, or returns why the old value is invalid.
  std::optional<std::string> copy_value(const GlobalVariable& old, const GlobalVariable& next) const {
    if (old.initial.hash != next.initial.hash) return "its initial value changed";
    if (points_into_old_version(*old.memory, stream_)) return "it points into the old version";
    cuda().cuMemcpyAsync(next.memory->value, old.memory->value, old.memory->size_bytes, stream_);
    return std::nullopt;
  }

  std::vector<std::byte> download_value(const Resource& memory) const {
    std::vector<std::byte> value(memory.size_bytes);
    cuda().cuMemcpyDtoHAsync(value.data(), memory.value, value.size(), stream_);
    cuda().cuStreamSynchronize(stream_);
    return value;
  }

  /// Returns whether `memory` holds a pointer into, or one past the end of, a variable of the old version.
  template <class... Memory>
  bool points_into_old_version(const Memory&... memory) const {
    return find_pointer(
        memory..., old_addresses_.get_min_address(), old_addresses_.get_max_address(),
        [&](CUdeviceptr value) { return old_addresses_.contains(value) || old_addresses_.contains(value - 1); });
  }

  const MigrationRules& rules_;
  CUstream stream_;
  ModuleGlobals old_globals_;
  ModuleGlobals new_globals_;
  AddressRanges old_addresses_;
};

}  // namespace

void MigrationRules::set_rule(const std::string& global, MigrationRule rule) {
  rules_[canonicalize_name(global)] = rule;
}

std::optional<MigrationRule> MigrationRules::find_rule(const std::string& global) const {
  const auto found = rules_.find(canonicalize_name(global));
  return found != rules_.end() ? std::optional(found->second) : std::nullopt;
}

MigrationResult migrate_globals(const ModuleState& old_module, const ModuleState& new_module,
                                const MigrationRules& rules, const NameHashes& removed_names,
                                std::vector<ResetGlobal>& reset) {
  const RelaxedCaptureContextScope scope(*new_module.get_context());
  return GlobalMigrator(old_module, new_module, rules).run(removed_names, reset);
}

}  // namespace cumod::detail
