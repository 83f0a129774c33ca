#include "compile/standard_headers.hpp"

#include <spdlog/fmt/fmt.h>

#include <string_view>

#include "support/no_destructor.hpp"

namespace cumod::detail {
namespace {

// These headers use NVRTC's built-in functions. The overloads in cuda::std would make an unqualified call ambiguous
// after `using namespace std`.
constexpr std::string_view cmath_text = R"(
#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#ifndef HUGE_VAL
#define HUGE_VAL __builtin_bit_cast(double, 0x7ff0000000000000)
#define HUGE_VALF __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef M_PI
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif
namespace std { using ::abs; using ::isfinite; using ::isinf; using ::isnan; using ::signbit; using ::size_t; }
)";

// <cuda/std/cfloat> does not define these macros under NVRTC.
constexpr std::string_view cfloat_text = R"(
#ifndef FLT_MAX
#define FLT_RADIX 2
#define FLT_MANT_DIG 24
#define FLT_DIG 6
#define FLT_MIN_EXP (-125)
#define FLT_MAX_EXP 128
#define FLT_MIN_10_EXP (-37)
#define FLT_MAX_10_EXP 38
#define FLT_EPSILON 1.19209289550781250e-7F
#define FLT_TRUE_MIN 1.40129846432481707e-45F
#define FLT_MIN 1.17549435082228751e-38F
#define FLT_MAX 3.40282346638528860e+38F
#endif
#ifndef DBL_MAX
#define DBL_MANT_DIG 53
#define DBL_DIG 15
#define DBL_MIN_EXP (-1021)
#define DBL_MAX_EXP 1024
#define DBL_MIN_10_EXP (-307)
#define DBL_MAX_10_EXP 308
#define DBL_EPSILON 2.22044604925031308e-16
#define DBL_TRUE_MIN 4.94065645841246544e-324
#define DBL_MIN 2.22507385850720138e-308
#define DBL_MAX 1.79769313486231571e+308
#endif
)";

// After `using namespace std`, an unqualified move would be ambiguous between NVRTC's built-in function and the one in
// cuda::std. This overload is more specialized than both.
constexpr std::string_view move_overload_text = R"(
#ifndef __cumod_move_overload
#define __cumod_move_overload
namespace __cumod_std { template <class T> __device__ constexpr T&& move(T& value) noexcept { return static_cast<T&&>(value); } }
namespace std { using namespace ::__cumod_std; }
#endif
)";

std::string make_cmath_text() {
  std::string text(cmath_text);
  const auto export_function = [&](std::string_view name) {
    text += fmt::format("namespace std {{ using ::{0}; using ::{0}f; }}\n", name);
  };
  for (const char* name :
       {"acos", "acosh",     "asin", "asinh", "atan", "atanh", "cbrt",   "ceil", "cos",   "cosh",   "erf",
        "erfc", "exp",       "exp2", "expm1", "fabs", "floor", "lgamma", "log",  "log10", "log1p",  "log2",
        "logb", "nearbyint", "rint", "round", "sin",  "sinh",  "sqrt",   "tan",  "tanh",  "tgamma", "trunc"}) {
    // The standard converts an integer argument to double.
    text += fmt::format(
        "template <class T, class = decltype(T() % 1)> __device__ double {0}(T x) {{ return {0}(double(x)); }}\n",
        name);
    export_function(name);
  }
  // The standard also converts arguments of different types to double.
  for (const char* name : {"atan2", "copysign", "fdim", "fmax", "fmin", "fmod", "hypot", "pow", "remainder"}) {
    text += fmt::format(
        "template <class T, class U, class = decltype(T() * U() * 1.0), class = char[!__is_class(T) && "
        "!__is_class(U)]>\n"
        "__device__ double {0}(T x, U y) {{ return {0}(double(x), double(y)); }}\n",
        name);
    export_function(name);
  }
  for (const char* name : {"fma", "frexp", "ilogb", "ldexp", "llrint", "llround", "lrint", "lround", "modf", "nan",
                           "nextafter", "remquo", "scalbln", "scalbn"}) {
    export_function(name);
  }
  return text;
}

std::string make_forwarding_text(std::string_view name) {
  return fmt::format("#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}\n{}", name,
                     move_overload_text);
}

/// The functions of <cmath> in std hide those in cuda::std, so the complex overloads are declared again.
std::string make_complex_text() {
  std::string text = "#include <cmath>\n" + make_forwarding_text("complex");
  for (const char* name : {"abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp", "log",
                           "log10", "pow", "sin", "sinh", "sqrt", "tan", "tanh"}) {
    text += fmt::format(
        "namespace std {{ template <class T, class... U, class = decltype(T().imag())>\n"
        "__device__ auto {0}(const T& z, const U&... rest) {{ return ::cuda::std::{0}(z, rest...); }} }}\n",
        name);
  }
  return text;
}

std::vector<StandardHeader> make_standard_headers() {
  std::vector<StandardHeader> headers;
  const auto add_header = [&](const std::string& name, std::string_view text) {
    const std::string guard = "__cumod_header_" + name.substr(0, name.find('.'));
    headers.push_back({name, fmt::format("#ifndef {0}\n#define {0}\n{1}\n#endif\n", guard, text)});
  };
  // Adds <cstdio> and <stdio.h> for the stem "stdio". Both declare their names globally and in std.
  const auto add_c_header = [&](const std::string& stem, std::string_view text) {
    add_header("c" + stem, text);
    add_header(stem + ".h", fmt::format("#include <c{}>", stem));
  };
  add_c_header("assert", "");
  add_c_header("float", cfloat_text);
  add_c_header("limits", "#include <cuda/std/climits>");
  add_c_header("math", make_cmath_text());
  add_c_header("stddef", make_forwarding_text("cstddef"));
  add_c_header("stdint", make_forwarding_text("cstdint"));
  add_c_header("inttypes", "#include <cstdint>");
  add_c_header("stdbool", "");
  add_c_header("stdio", "namespace std { using ::printf; using ::size_t; }");
  add_c_header(
      "stdlib",
      "namespace std { using ::abs; using ::free; using ::labs; using ::llabs; using ::malloc; using ::size_t; }");
  add_c_header("string", "namespace std { using ::memcpy; using ::memset; using ::size_t; }");
  add_c_header("time", "namespace std { using ::clock; using ::clock_t; using ::size_t; }");
  for (const char* name :
       {"array", "bit", "concepts", "functional", "initializer_list", "iterator", "limits", "numbers", "numeric",
        "optional", "ratio", "span", "tuple", "type_traits", "utility", "variant"}) {
    add_header(name, make_forwarding_text(name));
  }
  add_header("complex", make_complex_text());
  add_header("algorithm", "#if __has_include(<cuda/std/algorithm>)\n" + make_forwarding_text("algorithm") + "#else\n" +
                              make_forwarding_text("__algorithm_") + "#endif");
  return headers;
}

}  // namespace

const std::vector<StandardHeader>& get_standard_headers() {
  static const NoDestructor<std::vector<StandardHeader>> headers(make_standard_headers());
  return *headers;
}

}  // namespace cumod::detail
