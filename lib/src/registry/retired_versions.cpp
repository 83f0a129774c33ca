#include "registry/retired_versions.hpp"

#include <algorithm>

#include "context/graph_user_object.hpp"

namespace cumod::detail {

bool RetiredVersions::Entry::is_held() const {
  return std::ranges::any_of(units, [&](const auto& unit) {
    const auto owner_count = unit.use_count();
    return owner_count > (reservation.expired() ? 0 : 1);
  });
}

void RetiredVersions::add(HeldVersion description, const std::shared_ptr<const ReservedVersion>& reservation) {
  const std::scoped_lock lock(mutex_);
  entries_.push_back({std::move(description), {reservation->units.begin(), reservation->units.end()}, reservation});
}

std::vector<HeldVersion> RetiredVersions::list_held_versions() {
  collect_user_objects();
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const Entry& entry) { return !entry.is_held(); });
  std::vector<HeldVersion> versions(entries_.size());
  std::ranges::transform(entries_, versions.begin(), &Entry::description);
  return versions;
}

}  // namespace cumod::detail
