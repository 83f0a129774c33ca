#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "commands.hpp"

namespace {

using namespace cumod;

constexpr int failure_status = 1;
constexpr int usage_error_status = 2;

/// Returns an error message, or an empty string if `text` is a GPU architecture.
std::string check_target(const std::string& text) {
  try {
    static_cast<void>(Target::parse(text));
    return "";
  } catch (const Error&) {
    return "not a GPU architecture; expected a name such as sm_90";
  }
}

int run_command(int argument_count, char** arguments) {
  CLI::App app("Shows, checks and compiles CUDA modules: cubins, fatbins, PTX, source and host files.", "cumod");
  app.set_version_flag("--version", CUMOD_VERSION_STRING);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return escape_unprintable(error.what()) + "\nRun with --help for more information.\n";
  });
  std::vector<std::string> inputs;
  std::vector<std::string> architectures;
  const auto add_inputs = [&](CLI::App* command) { command->add_option("FILE_OR_DIRECTORY", inputs)->required(); };
  const auto add_architecture = [&](CLI::App* command, const std::string& help) {
    return command->add_option("--arch", architectures, help)
        ->type_name("sm_NN")
        ->check(check_target)
        ->allow_extra_args(false);
  };

  tool::InspectOptions options;
  CLI::App* inspect = app.add_subcommand("inspect", "List the targets, kernels and globals in a file. Needs no GPU.");
  inspect->add_option("FILE", inputs)->required()->expected(1)->allow_extra_args(false);
  add_architecture(inspect, "Only the code built for this SM number")->expected(1);
  inspect->add_option("--name", options.name_filter, "Only the kernels and globals with this text in their name");
  inspect->add_flag("--json", options.json, "Print JSON");

  CLI::App* check = app.add_subcommand("check", "Report whether each file will load, and the reason if not.");
  add_inputs(check);
  add_architecture(check, "Check for this GPU, instead of loading on this machine's")->expected(1);

  std::vector<std::string> references;
  std::vector<std::string> macros;
  std::vector<std::string> include_directories;
  std::string output;
  CLI::App* types = app.add_subcommand("add-types", "Add parameter names, types and struct layouts to a module.");
  types->add_option("FILE", inputs, "A cubin, a fatbin or PTX")->required()->expected(1)->allow_extra_args(false);
  types->add_option("REFERENCE", references, "The sources of FILE, or builds of them with -G")->required();
  types->add_option("-D", macros, "Define a macro in the sources")->allow_extra_args(false);
  types->add_option("-I", include_directories, "Add an include directory")->allow_extra_args(false);
  types->add_option("-o", output, "Write this file instead of changing FILE");

  CLI::App* cache = app.add_subcommand("cache", "Manage the cache of compiled code.")->require_subcommand(1);
  CLI::App* warm = cache->add_subcommand("warm", "Compile and link files ahead of their first load.");
  add_inputs(warm);
  add_architecture(warm, "Compile for this GPU, instead of this machine's; may be repeated");
  std::string portable_directory;
  warm->add_option("--portable", portable_directory, "Write a cache that works for any user, path and toolkit")
      ->type_name("DIRECTORY")
      ->check([](const std::string& text) { return text.empty() ? "the directory is an empty string" : ""; });
  const CLI::App* info = cache->add_subcommand("info", "Show the cache's directory and size.");
  const CLI::App* clear = cache->add_subcommand("clear", "Delete the cache's entries.");

  try {
    app.parse(argument_count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_error_status;
  }

  const tool::Paths paths(inputs.begin(), inputs.end());
  std::vector<Target> targets(architectures.size());
  std::ranges::transform(architectures, targets.begin(), Target::parse);
  if (!targets.empty()) options.target = targets.front();
  if (!paths.empty()) options.file = paths.front();
  bool is_success = true;
  if (*inspect) tool::inspect_file(options);
  if (*check) is_success = tool::check_files(paths, options.target);
  if (*warm) is_success = tool::warm_cache(paths, targets, portable_directory);
  if (*types) {
    SourceOptions source{.include_folders = {include_directories.begin(), include_directories.end()}};
    for (const std::string& macro : macros) source.options.push_back("-D" + macro);
    std::vector<Image> images(references.size());
    std::ranges::transform(references, images.begin(),
                           [&](const std::string& path) { return Image::open(path, source); });
    add_types(inputs.front(), images, output.empty() ? inputs.front() : output);
  }
  if (*clear) clear_cache();
  if (*clear || *info) tool::print_cache_info();
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "Cannot write the output");
  return is_success ? 0 : failure_status;
}

}  // namespace

int main(int argument_count, char** arguments) try {
  return run_command(argument_count, arguments);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return failure_status;
}
