#pragma once

#include "fake_driver/fake_driver.hpp"
#include "support/test.hpp"

/// The fake driver's first GPU with modules/tests/basics.cu loaded.
struct FakeDriverFixture {
  fake_driver::Session session;
  cumod::Context gpu = cumod::Context::primary(0);
  cumod::Module basics = gpu.load(test::get_module_path("basics.fatbin"));
};

template <class T>
std::string to_byte_string(const T& value) {
  return test::to_text(std::as_bytes(std::span(&value, 1)));
}
