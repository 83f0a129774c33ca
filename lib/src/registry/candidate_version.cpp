#include "registry/candidate_version.hpp"

namespace cumod::detail {

CandidateVersion::Entry& CandidateVersion::get_or_compile(ContextState& context) {
  const Device& device = context.get_device();
  auto found = entries_by_sm_.find(device.target.sm);
  if (found == entries_by_sm_.end()) {
    const ImageState& image = snapshot_->select_image(device.target.sm, device.description);
    Entry entry{compile_for_context(context, image, *options_, CompilePolicy::all_units), std::nullopt};
    found = entries_by_sm_.emplace(device.target.sm, std::move(entry)).first;
  }
  return found->second;
}

void CandidateVersion::stage_file(ContextState& context) {
  Entry& entry = get_or_compile(context);
  entry.staged_file = stage_image_file(entry.image);
}

std::vector<CodePointer> CandidateVersion::get_code_objects(ContextState& context) {
  return get_or_compile(context).image.list_codes();
}

std::shared_ptr<ModuleState> CandidateVersion::load(ContextState& context) {
  const Entry& entry = get_or_compile(context);
  auto module = std::make_shared<ModuleState>(context.shared_from_this(), entry.image, entry.staged_file);
  module->load_all_units();
  return module;
}

}  // namespace cumod::detail
