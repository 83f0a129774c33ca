#include "support/subprocess.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "support/error.hpp"
#include "support/file.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {

ToolResult run_tool(const std::vector<std::string>& command, ByteSpan input) {
  // Opened in the order of their numbers in the child, so that no dup2 overwrites a descriptor still to be copied.
  const File input_file = File::create_memfd(input);
  const File log_file = File::create_memfd();
  const File output_file = File::create_memfd();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  const ScopeExit destroy([&] { ::posix_spawn_file_actions_destroy(&actions); });
  constexpr int first_free_descriptor = 4;
  const int output = std::max(output_file.get_descriptor(), first_free_descriptor);
  ::posix_spawn_file_actions_adddup2(&actions, input_file.get_descriptor(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, log_file.get_descriptor(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output_file.get_descriptor(), output);
  ::posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output, 3);

  // The calling thread may block signals, as the watcher does. The child must still be interruptible.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  const ScopeExit destroy_attributes([&] { ::posix_spawnattr_destroy(&attributes); });
  sigset_t no_signals;
  ::sigemptyset(&no_signals);
  ::posix_spawnattr_setsigmask(&attributes, &no_signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::vector<char*> arguments(command.size() + 1, nullptr);
  std::ranges::transform(command, arguments.begin(),
                         [](const auto& argument) { return const_cast<char*>(argument.c_str()); });
  pid_t child = 0;
  if (const int error_number = ::posix_spawn(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
      error_number != 0) {
    throw_error(ErrorCode::io, "Cannot start {}: {}.", escape_string(command[0]),
                std::generic_category().message(error_number));
  }

  // An application that reaps children itself leaves no status; then the caller's check of the output decides.
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  std::string log(as_text(log_file.read().get_view()));
  if (WIFSIGNALED(status)) log += fmt::format("\n{} was terminated by signal {}.", command[0], WTERMSIG(status));
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, std::move(log), output_file.read()};
}

}  // namespace cumod::detail
