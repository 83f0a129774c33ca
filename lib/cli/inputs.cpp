#include "inputs.hpp"

namespace cumod::tool {

Paths expand_directories(const Paths& inputs) {
  Paths files;
  for (const std::filesystem::path& input : inputs) {
    if (std::error_code ignored_error; !std::filesystem::is_directory(input, ignored_error)) {
      files.push_back(input);
      continue;
    }
    const Paths module_files = find_module_files(input);
    if (module_files.empty()) {
      throw Error(ErrorCode::not_found,
                  fmt::format("The directory {} contains no device code.", escape_unprintable(input.native())));
    }
    files.insert(files.end(), module_files.begin(), module_files.end());
  }
  return files;
}

Context get_primary_context(int device) {
  try {
    return Context::primary(device);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{} With --arch, no GPU is needed.", error.what()));
  }
}

}  // namespace cumod::tool
