// Usage: cumod-add-types OUTPUT INPUT REFERENCE...
#include <iostream>

#include <cumod/compile.hpp>
#include <cumod/error.hpp>

int main(int argument_count, char** arguments) try {
  const std::vector<std::filesystem::path> paths(arguments + 1, arguments + argument_count);
  std::vector<cumod::Image> references;
  for (std::size_t index = 2; index < paths.size(); ++index) references.push_back(cumod::Image::open(paths[index]));
  try {
    cumod::add_types(paths.at(1), references, paths.at(0));
  } catch (const cumod::Error& error) {  // The module works without types, so the build continues.
    std::cerr << "warning: " << error.what() << '\n';
    std::filesystem::copy_file(paths[1], paths[0], std::filesystem::copy_options::overwrite_existing);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
