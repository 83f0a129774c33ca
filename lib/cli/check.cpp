#include <fmt/format.h>

#include "inputs.hpp"
#include "parallel.hpp"
#include "text.hpp"

namespace cumod::tool {
namespace {

std::size_t count_kernels(const std::vector<Image>& cubins) {
  std::size_t kernel_count = 0;
  for (const Image& cubin : cubins) kernel_count += cubin.kernels().size();
  return kernel_count;
}

}  // namespace

bool check_files(const Paths& inputs, std::optional<Target> target) {
  const Paths files = expand_directories(inputs);
  const Context gpu = target ? Context() : get_primary_context(0);
  const std::string success_text = target
                                       ? "runs on " + target->name()
                                       : fmt::format("loads on {} ({})", gpu.device().name, gpu.device().target.name());
  auto kernel_counts = map_in_parallel(files.size(), [&](std::size_t index) {
    return process_file(files[index], [&](const Image& image) {
      return target ? count_kernels(compile_units(image, *target)) : gpu.load(image).load_kernels().size();
    });
  });

  bool is_success = true;
  for (std::size_t index = 0; index < files.size(); ++index) {
    try {
      fmt::print("ok       {} {}, with {}.\n", escape_unprintable(files[index].native()), success_text,
                 pluralize(kernel_counts[index].get(), "kernel"));
    } catch (const Error& error) {
      constexpr std::string_view label = "refused  ";
      fmt::print("{}{}\n", label, indent_lines(error.what(), label.size()));
      is_success = false;
    }
  }
  return is_success;
}

}  // namespace cumod::tool
