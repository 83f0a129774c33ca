#pragma once

#include <mutex>
#include <unordered_map>

#include "commands.hpp"

namespace cumod::tool {

struct CodeEntry {
  Code code;
  std::size_t unit_index;
  std::string unit_name;
};

inline std::string_view get_kind_name(CodeKind kind) {
  switch (kind) {
    case CodeKind::cubin: return "cubin";
    case CodeKind::ptx: return "ptx";
    case CodeKind::lto_ir: return "lto-ir";
    case CodeKind::source: break;
  }
  return "source";
}

inline std::string_view get_space_name(Space space) {
  switch (space) {
    case Space::constant: return "constant";
    case Space::managed: return "managed";
    case Space::device: break;
  }
  return "device";
}

inline std::string_view get_kind_name(ReferenceKind kind) {
  return kind == ReferenceKind::texture ? "texture" : "surface";
}

template <class Info>
std::vector<const Info*> filter_by_name(const std::vector<Info>& items, const std::string& name_filter) {
  std::vector<const Info*> matches;
  for (const Info& info : items) {
    if (info.symbol.find(name_filter) != std::string::npos || info.name().find(name_filter) != std::string::npos)
      matches.push_back(&info);
  }
  return matches;
}

/// The parts of one code object that match the name filter.
struct Matches {
  Matches(const Code& code, const std::string& name_filter)
      : kernels(filter_by_name(code.kernels(), name_filter)),
        globals(filter_by_name(code.globals(), name_filter)),
        references(filter_by_name(code.references(), name_filter)) {}

  bool empty() const { return kernels.empty() && globals.empty() && references.empty(); }

  std::vector<const KernelInfo*> kernels;
  std::vector<const GlobalInfo*> globals;
  std::vector<const ReferenceInfo*> references;
};

/// The types that variables refer to, each with an index.
class TypeList {
 public:
  /// Appends `type` if it is new.
  std::size_t get_index(const TypeInfo& type) {
    const auto [entry, is_new] = indices_.try_emplace(&type, types_.size());
    if (is_new) types_.push_back(&type);
    return entry->second;
  }

  /// Calls `visit` with each type, and with the types that those refer to.
  template <class Visit>
  void for_each_type(Visit visit) {
    for (std::size_t index = 0; index < types_.size(); ++index) {  // NOLINT(modernize-loop-convert): types_ grows.
      const TypeInfo& type = *types_[index];
      if (type.element != nullptr) get_index(*type.element);
      for (const VariableInfo& field : type.fields) get_index(*field.type);
      visit(type);
    }
  }

 private:
  std::vector<const TypeInfo*> types_;
  std::unordered_map<const TypeInfo*, std::size_t> indices_;
};

/// The JSON members that depend only on a kernel's symbol, which a library repeats for each target. Thread-safe.
class KernelNameCache {
 public:
  /// `kernel` must outlive the cache.
  const std::string& get_json_members(const KernelInfo& kernel);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string_view, std::string> members_;
};

std::string format_json(const CodeEntry& entry, const Matches& matches, KernelNameCache& names);
std::string format_table(const CodeEntry& entry, const Matches& matches);

}  // namespace cumod::tool
