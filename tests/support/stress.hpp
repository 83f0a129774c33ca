#pragma once

#include <chrono>
#include <string>

namespace test {

/// Makes sixteen threads load, launch, write, batch and reload across four contexts for at least `duration`. Returns
/// the failure messages, or an empty string.
std::string run_stress_test(std::chrono::seconds duration);

}  // namespace test
