#include "support/stress.hpp"
#include "unit/fixture.hpp"

TEST_CASE("sixteen threads load, launch, write, batch and reload across four contexts") {
  const fake_driver::Session session;
  fake_driver::emulate_bump();
  CHECK(test::run_stress_test(std::chrono::seconds(2)) == std::string());
}
