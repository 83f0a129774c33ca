#pragma once

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "support/tools.hpp"

#define CHECK_ERROR(expression, code, ...)                                                                   \
  CHECK(test::describe_error_mismatch([&] { (void)(expression); }, cumod::ErrorCode::code, {__VA_ARGS__}) == \
        std::string())

#ifdef CUMOD_SANITIZED
inline constexpr bool sanitized_build = true;
#else
inline constexpr bool sanitized_build = false;
#endif

#define CHECK_CONTAINS(text, part)                                  \
  do {                                                              \
    const std::string whole = fmt::to_string(text);                 \
    CHECK_MESSAGE(test::count_occurrences(whole, part) > 0, whole); \
  } while (false)

#define SCENARIO_BODY(name)                                                             \
  static void name();                                                                   \
  [[maybe_unused]] static const bool name##_is_known = test::add_scenario(#name, name); \
  static void name()
