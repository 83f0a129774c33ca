#include "registry/reserved_versions.hpp"

#include <algorithm>
#include <set>

namespace cumod::detail {
namespace {

/// Calls `visit` with each global of `module` whose size is between a pointer's and `max_bytes`.
template <class Visit>
void for_each_searchable_global(const ModuleState& module, std::size_t max_bytes, Visit visit) {
  for (std::size_t unit_index = 0; unit_index < module.get_unit_count(); ++unit_index) {
    const LoadedModule& unit = *module.get_unit(unit_index);
    const std::vector<GlobalInfo>& globals = unit.get_code()->get_description().globals;
    for (std::size_t index = 0; index < globals.size(); ++index) {
      const std::size_t size_bytes = globals[index].size_bytes;
      if (size_bytes >= sizeof(CUdeviceptr) && size_bytes <= max_bytes) visit(*unit.get_global(index));
    }
  }
}

}  // namespace

ReservedVersion::ReservedVersion(std::uint64_t version_number, const ModuleState& module,
                                 AddressRanges variable_addresses, std::size_t file_bytes)
    : number(version_number), addresses(std::move(variable_addresses)), size_bytes(file_bytes) {
  for (std::size_t index = 0; index < module.get_unit_count(); ++index) {
    const CodeState& code = *units.emplace_back(module.get_unit(index))->get_code();
    size_bytes += code.get_bytes().size();
    for (const GlobalInfo& global : code.get_description().globals) size_bytes += global.size_bytes;
  }
}

void ReservedVersions::find_stale_pointers(ReservedVersion& newest, ContextState& context,
                                           const std::vector<NamedModule>& other_modules,
                                           std::vector<StalePointer>& stale_pointers) {
  std::vector<ReservedVersion*> targets{&newest};
  CUdeviceptr min_address = newest.addresses.get_min_address();
  CUdeviceptr max_address = newest.addresses.get_max_address();
  for (const auto& version : versions_) {
    targets.push_back(version.get());
    min_address = std::min(min_address, version->addresses.get_min_address());
    max_address = std::max(max_address, version->addresses.get_max_address());
  }
  if (min_address > max_address) return;  // No version has a variable.

  const RelaxedCaptureContextScope scope(context);
  std::set<const ReservedVersion*> referenced;
  for (const NamedModule& other : other_modules) {
    for_each_searchable_global(*other.module, max_searched_global_bytes, [&](const Resource& global) {
      std::set<const ReservedVersion*> reported;
      find_pointer(global, context.get_service_stream(), min_address, max_address, [&](CUdeviceptr value) {
        for (const ReservedVersion* target : targets) {
          if (!target->addresses.contains(value) || !reported.insert(target).second) continue;
          StalePointer pointer{other.plugin, global.info->name(), target->number};
          if (std::ranges::count(stale_pointers, pointer) == 0) stale_pointers.push_back(std::move(pointer));
        }
        return false;
      });
      referenced.merge(reported);
    });
  }
  for (ReservedVersion* target : targets) target->is_referenced = referenced.contains(target);
}

void ReservedVersions::add(std::shared_ptr<ReservedVersion> newest) {
  versions_.insert(versions_.begin(), std::move(newest));
  refused_.reset();
  trim(1);
}

void ReservedVersions::add_refused(ReservedVersion refused) {
  if (refused.size_bytes <= max_total_bytes) refused_ = std::move(refused);
}

void ReservedVersions::trim(std::size_t exempt_count) {
  std::size_t total_bytes = 0;
  for (std::size_t index = 0; index < versions_.size(); ++index) {
    total_bytes += versions_[index]->size_bytes;
    const bool exceeds_bounds = index >= max_count || total_bytes > max_total_bytes;
    if (exceeds_bounds && index >= exempt_count && !versions_[index]->is_referenced) versions_[index].reset();
  }
  std::erase(versions_, nullptr);
}

}  // namespace cumod::detail
