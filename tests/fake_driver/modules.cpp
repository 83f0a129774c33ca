// Modules and their functions.
#include <elf.h>

#include <cstring>

#include "api/access.hpp"
#include "fake_driver/state.hpp"
#include "image/initial_state.hpp"
#include "support/test.hpp"

namespace fake_driver {
namespace {

constexpr std::size_t default_shared_bytes = 48 << 10;

/// The driver takes no length, so it has to trust the tables at the end of a cubin.
std::string read_image_at(const void* start) {
  const auto* text = static_cast<const char*>(start);
  if (text[0] != ELFMAG0) return text;
  Elf64_Ehdr header;
  std::memcpy(&header, start, sizeof header);
  return {text, std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                         header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr))};
}

CUresult load(CUmodule* module, const std::string& image) {
  get_state().last_image = image;
  create_object(module, "module");
  Object& object = find_object(to_key(*module), "module");
  const cumod::Code& code = object.code.emplace(cumod::Image::from_text(image).codes().at(0));
  std::size_t size = 1;
  for (const cumod::GlobalInfo& global : code.globals()) size += global.size_bytes;
  std::uintptr_t address = allocate("globals", to_key(*module), size);
  const auto initial = read_initial_state(cumod::detail::Access::get_state(code));
  for (const cumod::Space space : {cumod::Space::constant, cumod::Space::device, cumod::Space::managed}) {
    for (const cumod::GlobalInfo& global : code.globals()) {
      if (global.space != space) continue;
      if (const auto bytes = initial.values.at(global.symbol).bytes)
        std::ranges::copy(*bytes, std::bit_cast<std::byte*>(address));
      object.members[global.symbol] = std::exchange(address, address + global.size_bytes);
    }
  }
  return CUDA_SUCCESS;
}

/// A reference is owned by its module, and has the same handle in each look-up.
template <class Handle>
CUresult find_reference(Handle* handle, CUmodule module, const char* symbol, cumod::ReferenceKind kind) {
  Object& object = find_object(to_key(module), "module");
  const auto is_match = [&](const cumod::ReferenceInfo& info) { return info.symbol == symbol && info.kind == kind; };
  if (!object.code || std::ranges::none_of(object.code->references(), is_match)) return CUDA_ERROR_NOT_FOUND;
  std::uintptr_t& key = object.members[symbol];
  if (key == 0) key = add_object({.kind = "reference", .owner = to_key(module)});
  return set_output(handle, std::bit_cast<Handle>(key));
}

}  // namespace

const cumod::KernelInfo& get_kernel_info(CUfunction function) {
  static const cumod::KernelInfo stale;
  const cumod::KernelInfo* kernel = find_object(to_key(function), "function").kernel;
  return kernel != nullptr ? *kernel : stale;
}

std::size_t get_function_attribute(CUfunction function, CUfunction_attribute which) {
  const cumod::KernelInfo& kernel = get_kernel_info(function);
  const auto& settings = find_object(to_key(function), "function").settings;
  if (settings.contains(which)) return settings.at(which);
  if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return kernel.max_threads != 0 ? kernel.max_threads : 1024;
  if (which == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) return kernel.static_shared_bytes;
  return which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? default_shared_bytes - kernel.static_shared_bytes
                                                                  : 32;
}

void add_module_handlers(Handlers& on) {
  on.cuModuleLoad = [](CUmodule* module, const char* path) { return load(module, test::read_file(path)); };
  on.cuModuleLoadData = [](CUmodule* module, const void* image) { return load(module, read_image_at(image)); };
  on.cuModuleLoadDataEx = [](CUmodule* module, const void* image, auto...) {
    return load(module, read_image_at(image));
  };
  on.cuModuleUnload = [](CUmodule module) {
    for (const auto& [handle, object] : get_state().objects) {
      if (object.owner == to_key(module) && object.kind == "globals")
        check_not_in_use(handle, object.size_bytes, "global");
    }
    return release_object(to_key(module), "module");
  };
  on.cuModuleGetFunction = [](CUfunction* function, CUmodule module, const char* symbol) {
    const auto code = find_object(to_key(module), "module").code;
    if (!code) return CUDA_ERROR_INVALID_HANDLE;
    static const cumod::KernelInfo unlisted;
    const bool internal = std::string_view(symbol).starts_with("__cumod_");
    return set_output(function,
                      std::bit_cast<CUfunction>(add_object({.kind = "function",
                                                            .owner = to_key(module),
                                                            .kernel = internal ? &unlisted : &code->kernel(symbol),
                                                            .symbol = symbol})));
  };
  on.cuModuleGetGlobal = [](CUdeviceptr* address, std::size_t* size, CUmodule module, const char* symbol) {
    const Object& object = find_object(to_key(module), "module");
    if (!object.code || !object.members.contains(symbol)) return CUDA_ERROR_NOT_FOUND;
    if (size != nullptr) *size = object.code->global(symbol).size_bytes;
    return set_output(address, object.members.at(symbol));
  };
  on.cuModuleGetTexRef = [](CUtexref* reference, CUmodule module, const char* symbol) {
    return find_reference(reference, module, symbol, cumod::ReferenceKind::texture);
  };
  on.cuModuleGetSurfRef = [](CUsurfref* reference, CUmodule module, const char* symbol) {
    return find_reference(reference, module, symbol, cumod::ReferenceKind::surface);
  };
  const auto check_reference = [](auto reference, auto...) {
    return find_object(to_key(reference), "reference"), CUDA_SUCCESS;
  };
  const auto set_array = [=](auto reference, CUarray array, unsigned) {
    find_object(to_key(array), "array");
    return check_reference(reference);
  };
  on.cuTexRefSetAddressMode = check_reference;
  on.cuTexRefSetFilterMode = check_reference;
  on.cuTexRefSetFlags = check_reference;
  on.cuTexRefSetArray = set_array;
  on.cuSurfRefSetArray = set_array;
  on.cuFuncGetAttribute = [](int* value, CUfunction_attribute which, CUfunction function) {
    return set_output(value, get_function_attribute(function, which));
  };
  on.cuFuncSetAttribute = [](CUfunction function, CUfunction_attribute which, int value) {
    return set_output(&find_object(to_key(function), "function").settings[which], value);
  };
  on.cuFuncGetParamInfo = [](CUfunction function, std::size_t index, std::size_t* offset, std::size_t* size) {
    *offset = get_kernel_info(function).parameters.at(index).offset;
    return set_output(size, get_kernel_info(function).parameters.at(index).size);
  };
  on.cuFuncLoad = [](CUfunction function) { return find_object(to_key(function), "function"), CUDA_SUCCESS; };
  on.cuLinkCreate = [](auto...) { return CUDA_SUCCESS; };
  on.cuLinkAddData = [](auto...) { return CUDA_SUCCESS; };
  on.cuLinkDestroy = [](auto...) { return CUDA_SUCCESS; };
  on.cuLinkComplete = [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; };
  on.cuOccupancyMaxActiveBlocksPerMultiprocessor = [](int* blocks, CUfunction, int threads, std::size_t) {
    return set_output(blocks, 2048 / threads);
  };
  on.cuOccupancyMaxPotentialBlockSize = [](int* blocks, int* threads, CUfunction function, auto...) {
    *blocks = 264;
    return set_output(threads, get_function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  };
  on.cuOccupancyMaxActiveClusters = [](int* clusters, auto...) { return set_output(clusters, 16); };
}

}  // namespace fake_driver
