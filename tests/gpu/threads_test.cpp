#include "gpu/fixture.hpp"
#include "support/stress.hpp"

TEST_CASE("sixteen threads in four contexts compute the expected checksums" * skip_under_sanitizer()) {
  const char* seconds = std::getenv("CUMOD_STRESS_SECONDS");
  CHECK(test::run_stress_test(std::chrono::seconds(seconds != nullptr ? std::stoi(seconds) : 3)) == std::string());
}
