#include "fake_driver/kernels.hpp"

#include <cstring>

#include "device/transfer.hpp"

namespace fake_driver {
namespace {

namespace device = cumod::detail;

template <class T>
T get_argument(const Launched& launch, std::size_t index, std::size_t offset = 0) {
  T value;
  std::memcpy(&value, launch.arguments.at(index).data() + offset, sizeof value);
  return value;
}

/// The word that a pointer argument points to, or a dummy for a null or stale pointer.
unsigned& get_word(const Launched& launch, std::size_t index) {
  static unsigned dummy = 0;
  const auto address = get_argument<CUdeviceptr>(launch, index);
  auto* word = static_cast<unsigned*>(address != 0 ? access_memory(address, sizeof dummy) : nullptr);
  return word != nullptr ? *word : dummy;
}

void execute_copy(const Launched& launch, const device::CopyDescriptor& descriptor) {
  if (descriptor.size_bytes == 0) return;
  const void* source = (descriptor.source & device::inline_payload_flag) != 0
                           ? launch.arguments[0].data() + (descriptor.source & ~device::inline_payload_flag)
                           : access_memory(descriptor.source, descriptor.size_bytes);
  void* destination = access_memory(descriptor.destination, descriptor.size_bytes);
  if (destination != nullptr && source != nullptr) std::memmove(destination, source, descriptor.size_bytes);
}

void emulate_copy(const Launched& launch) {
  for (unsigned row = 0; row < launch.grid[1]; ++row)
    execute_copy(launch, get_argument<device::CopyDescriptor>(launch, 0, row * sizeof(device::CopyDescriptor)));
}

/// Returns the `T` at `address`, or a dummy after noting a violation.
template <class T>
T& access_value(CUdeviceptr address) {
  static T dummy{};
  auto* value = static_cast<T*>(access_memory(address, sizeof(T)));
  return value != nullptr ? *value : dummy;
}

void emulate_gather(const Launched& launch) {
  const auto gather = get_argument<device::GatherDescriptor>(launch, 0);
  for (const device::CopyDescriptor& copy : std::span(gather.copies, gather.copy_count)) execute_copy(launch, copy);
  access_value<unsigned>(gather.completion_flag) = 1;
}

/// Runs the logic of the real kernel.
void emulate_condition_test(const Launched& launch) {
  const auto test = get_argument<device::ConditionDescriptor>(launch, 0);
  access_value<int>(to_key(test.condition));
  if (test.is_loop) access_value<std::int64_t>(to_key(test.counter));
  if (test.total != nullptr) access_value<std::int64_t>(to_key(test.total));
  get_state().conditions[test.handle] = test.evaluate();
}

void emulate_fill(const Launched& launch) {
  const auto fill = get_argument<device::FillDescriptor>(launch, 0);
  auto* bytes = static_cast<unsigned char*>(access_memory(fill.destination, fill.size_bytes));
  for (std::size_t index = 0; bytes != nullptr && index < fill.size_bytes; ++index)
    bytes[index] = fill.pattern[(fill.destination + index) % sizeof fill.pattern];
}

unsigned hash_combine(unsigned state, unsigned value) { return (state ^ value) * 2654435761U + 1; }

/// Like the kernel, it depends on the module's small globals and its constants, and changes one global.
void emulate_hash_globals(const Launched& launch) {
  const Object& module = find_object(to_key(launch.module), "module");
  const auto salt = get_argument<unsigned>(launch, 1);
  std::size_t hash = salt;
  for (const cumod::GlobalInfo& global : module.code->globals()) {
    if (global.symbol == "device_bytes") continue;
    const std::string_view bytes(std::bit_cast<const char*>(module.members.at(global.symbol)), global.size_bytes);
    hash = hash * 31 + std::hash<std::string_view>()(bytes);
  }
  get_word(launch, 0) += static_cast<unsigned>(hash);
  std::bit_cast<unsigned*>(module.members.at("device_00"))[salt % 16] = static_cast<unsigned>(hash);
}

}  // namespace

std::vector<std::size_t> get_internal_parameter_sizes(std::string_view symbol) {
  for (unsigned index = 0; index < device::copy_kernel_count; ++index) {
    if (symbol == device::copy_symbols[index]) return {device::copy_parameter_sizes[index]};
  }
  if (symbol == device::gather_symbol) return {sizeof(device::GatherDescriptor)};
  if (symbol == device::condition_symbol) return {sizeof(device::ConditionDescriptor)};
  return symbol == device::fill_symbol ? std::vector{sizeof(device::FillDescriptor)} : std::vector<std::size_t>();
}

void emulate_kernel(const Launched& launch) {
  const std::string_view symbol = launch.symbol;
  constexpr std::string_view step_prefix = "_Z4stepILi";
  if (symbol.starts_with("__cumod_copy")) {
    emulate_copy(launch);
  } else if (symbol == device::fill_symbol) {
    emulate_fill(launch);
  } else if (symbol == device::gather_symbol) {
    emulate_gather(launch);
  } else if (symbol == device::condition_symbol) {
    emulate_condition_test(launch);
  } else if (symbol.starts_with("_Z9decrement")) {
    --get_word(launch, 0);
  } else if (symbol.starts_with(step_prefix)) {
    const auto variant = static_cast<unsigned>(symbol[step_prefix.size()] - '0');
    get_word(launch, 0) =
        hash_combine(get_word(launch, 0), get_argument<unsigned>(launch, 1) + variant + launch.grid[0]);
  } else if (symbol.starts_with("_Z12hash_globals")) {
    emulate_hash_globals(launch);
  } else if (symbol == "bump" && get_state().emulates_bump) {
    ++*std::bit_cast<unsigned*>(find_object(to_key(launch.module), "module").members.at("counter"));
  } else if (symbol.starts_with("_Z5stage")) {
    const auto count = get_argument<unsigned>(launch, 1);
    get_word(launch, 0) += count * (count - 1) / 2;
  } else if (symbol.starts_with("_Z10write_late")) {
    get_word(launch, 0) = get_argument<unsigned>(launch, 1);
  } else if (symbol.starts_with("_Z9copy_word")) {
    get_word(launch, 0) = get_word(launch, 1);
  } else if (symbol.starts_with("_Z13store_pointer")) {
    std::memcpy(&get_word(launch, 0), launch.arguments.at(1).data(), sizeof(CUdeviceptr));
  } else if (symbol.starts_with("_Z19write_indirect_late")) {
    CUdeviceptr target = 0;
    std::memcpy(&target, &get_word(launch, 0), sizeof target);
    if (auto* word = static_cast<unsigned*>(access_memory(target, sizeof(unsigned))))
      *word = get_argument<unsigned>(launch, 1);
  }
}

}  // namespace fake_driver
