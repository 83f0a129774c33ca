#include <map>
#include <random>

#include "support/test.hpp"

namespace {

std::string add_ptx_header(std::string_view statements, int sm = 80) {
  return fmt::format(".version 8.0 .target sm_{} .address_size 64 {}", sm, statements);
}

cumod::Image parse_statements(std::string_view statements) {
  return cumod::Image::from_text(add_ptx_header(statements));
}

/// Returns one line for each kernel and global, sorted by symbol.
std::string format_declarations(const cumod::Image& image) {
  std::map<std::string, std::string> lines;
  for (const cumod::KernelInfo& kernel : image.kernels()) {
    std::string& line = lines[kernel.symbol];
    line = fmt::format("shared {} threads {}", kernel.static_shared_bytes, kernel.max_threads);
    for (const cumod::ParameterInfo& parameter : kernel.parameters)
      line += fmt::format(" {}+{}", parameter.offset, parameter.size);
  }
  for (const cumod::GlobalInfo& global : image.globals())
    lines[global.symbol] = fmt::format("space {} bytes {}", static_cast<int>(global.space), global.size_bytes);
  std::string text;
  for (const auto& [symbol, line] : lines) text += fmt::format("{}: {}\n", symbol, line);
  return text;
}

void check_matches_ptxas(const std::string& ptx, int sm = 80) {
  CAPTURE(ptx);
  const test::TemporaryDirectory directory;
  const test::Path executable = test::Path(CUMOD_TOOLKIT_BIN) / "ptxas";
  const test::ProcessResult ptxas = test::run({executable, fmt::format("-arch=sm_{}", sm),
                                               directory.write("input.ptx", ptx), "-o", directory / "output.cubin"});
  REQUIRE_MESSAGE(ptxas.status == 0, ptxas.output);
  CHECK(format_declarations(cumod::Image::from_text(ptx)) ==
        format_declarations(cumod::Image::open(directory / "output.cubin")));
}

TEST_CASE("a PTX prototype without a semicolon ends at the next statement") {
  for (const char* prototype : {".func f()", ".func f", ".func f() .pragma \"nounroll\";"}) {
    for (const char* next : {".visible .entry k(.param .u32 a) { ret; }", ".entry k { ret; }", ".const .b8 c[5];",
                             ".weak .global .u16 g;", ".file 1 \"a.cu\" .global .u16 g;"}) {
      const cumod::Image image = parse_statements(fmt::format("{} {} .func f() {{ ret; }}", prototype, next));
      CHECK(image.kernels().size() + image.globals().size() == 1);
    }
  }
  CHECK(parse_statements(".entry k() { ret; } .extern .func stop() .noreturn").kernels().size() == 1);
  CHECK_ERROR(parse_statements(".entry k()"), invalid_image, "truncated");
}

TEST_CASE("line breaks do not delimit the PTX .file directive") {
  check_matches_ptxas(add_ptx_header(".file 1 \"a.cu\" .file 2\n\"b.cu\"\n, 12,\n13 .entry k() { ret; }"));
}

TEST_CASE("PTX directives need no whitespace between them, and instruction modifiers may have it") {
  check_matches_ptxas(add_ptx_header(R"(.visible.global.v2.u32 g; .visible.entry k(.param.u16 a, .param.f64 b) {
    .shared.b8 tile[12]; .reg.b32 r; ld .volatile .shared .u32 r, [tile]; st .shared.u32 [tile], r; })"));
}

TEST_CASE("an unreferenced extern declaration does not make PTX relocatable") {
  const std::string declarations = ".extern .global .u32 outside; .extern .func cudaDeviceSynchronize(); ";
  const cumod::Image unused = parse_statements(declarations + ".visible .entry k() { ret; }");
  CHECK_FALSE(unused.select({80}).relocatable());
  CHECK_FALSE(unused.select({80}).dynamic_parallelism());
  CHECK(cumod::compile(unused, {80}).kernels().size() == 1);
  for (const char* use : {".entry k() { st.global.u32 [outside], 1; }", ".global .u64 pointer = generic(outside);"})
    CHECK(parse_statements(declarations + use).select({80}).relocatable());
}

TEST_CASE("PTX and source without kernels and globals compile to an empty module") {
  CHECK(cumod::compile(parse_statements(""), {80}).kernels().empty());
  CHECK(cumod::compile(cumod::Image::from_text("__device__ int negate(int x) { return -x; }"), {80}).kernels().empty());
  CHECK_ERROR(cumod::Image::from_text(".version 8.0 .target sm_80 .address_size 6"), invalid_image, "32 or 64");
}

TEST_CASE("only the device runtime's functions indicate dynamic parallelism") {
  const auto is_parent = [](std::string_view function) {
    return parse_statements(fmt::format(".extern .func {0}(); .entry k() {{ call {0}; }}", function))
        .select({80})
        .dynamic_parallelism();
  };
  for (const char* function : {"cudaHelper", "cudaMallocPool", "cudaGraphLaunch"}) CHECK_FALSE(is_parent(function));
  for (const char* function : {"cudaLaunchDeviceV2", "cudaMemsetAsync_ptsz", "cudaCGGetRank", "__cudaCDP2Free"})
    CHECK(is_parent(function));
}

TEST_CASE("the static shared memory of a PTX kernel includes that of its callees") {
  const std::string ptx = add_ptx_header(R"(.shared .align 4 .b8 table[600];
    .func inner() { st.volatile.shared.u8 [table], 1; ret; }
    .func outer() { .shared .b8 own[7]; st.volatile.shared.u8 [own], 1; call inner; ret; }
    .entry caller() { call outer; call inner; }
    .entry unrelated() { ret; })");
  CHECK(cumod::Image::from_text(ptx).select({80}).kernel("caller").static_shared_bytes == 607);
  check_matches_ptxas(ptx);
}

TEST_CASE("an indirect call in PTX reaches the shared memory of every function whose address is taken") {
  check_matches_ptxas(add_ptx_header(R"(.func target() { .shared .b8 own[50]; st.volatile.shared.u8 [own], 1; ret; }
    .global .u64 targets[1] = {target};
    .entry indirect(.param .u64 p) { .reg .u64 r; ld.param.u64 r, [p]; type: .callprototype _ (); call r, type; }
    .entry unrelated() { ret; })"));
}

TEST_CASE("a shared variable in a PTX block hides one of the same name until the block ends") {
  check_matches_ptxas(add_ptx_header(R"(.shared .b8 v[100];
    .entry hidden() { .shared .b8 v[3]; st.volatile.shared.u8 [v], 1; }
    .entry both() { { .shared .b8 v[3]; st.volatile.shared.u8 [v], 1; } st.volatile.shared.u8 [v], 1; })"));
}

TEST_CASE("dynamic shared memory in PTX rounds the static size up") {
  const std::string ptx = add_ptx_header(R"(.extern .shared .align 4 .b8 dynamic[];
    .entry k() { .shared .b32 word; st.volatile.shared.u32 [word], 1; st.volatile.shared.u32 [dynamic], 1; })",
                                         90);
  CHECK(cumod::Image::from_text(ptx).kernels().at(0).static_shared_bytes == 16);
  check_matches_ptxas(ptx, 90);
}

/// Generates valid PTX modules with random declarations and random whitespace.
class PtxGenerator {
 public:
  explicit PtxGenerator(unsigned seed) : random_(seed) {}

  std::string generate_module(int sm) && {
    std::string text;
    if (draw_below(4) == 0) text += fmt::format(".extern .shared .align {} .b8 dynamic[] ; ", 4U << draw_below(5));
    for (int index = 0; index < 12; ++index) text += generate_statement(index);
    std::string result;
    for (const char character : text + deferred_definitions_) {
      result += character == ' ' ? choose({" ", " ", " ", "\t", "\n", "\r\n", " /* } ; */ ", " // .entry x {\n"})
                                 : std::string(1, character);
    }
    return add_ptx_header(result, sm);
  }

 private:
  unsigned draw_below(std::size_t limit) { return static_cast<unsigned>(random_() % limit); }
  std::string choose(const std::vector<std::string>& choices) { return choices[draw_below(choices.size())]; }

  std::string generate_variable(std::string_view space, const std::string& name) {
    std::string text = std::string(space) + choose({"", "", " .align 8 ", " .align 16 "});
    text += choose({"", " "});
    text += choose({".b8", ".u16", ".f32", ".s64"});
    return fmt::format("{} {}{}", text, name, choose({"", "[3]", " [ 0x11 ]", "[010]"}));
  }

  std::string generate_body(const std::string& function) {
    std::string text = "{ ";
    std::vector<std::string> variables = shared_variables_;
    for (unsigned count = draw_below(3); count > 0; --count)
      text += generate_variable(".shared", variables.emplace_back(fmt::format("{}_s{}", function, count))) + " ; ";
    for (const std::string& variable : variables) {
      if (draw_below(3) != 0) text += fmt::format("st.volatile.shared.u8 [ {} ] , 1 ; ", variable);
    }
    for (const std::string& callee : functions_) {
      if (draw_below(2) == 0) text += fmt::format("{{ call {} ; }} ", callee);
    }
    return text + "ret ; } ";
  }

  std::string generate_kernel(const std::string& name) {
    std::string text = fmt::format(".entry {} ( ", name);
    for (unsigned count = draw_below(4); count > 0; --count)
      text += generate_variable(".param", fmt::format("p{}", count)) + (count > 1 ? " , " : " ");
    text += choose({") ", ") .maxntid 64 ", ") .maxntid 8 , 4 , 2 "});
    return text + generate_body(name);
  }

  std::string generate_function(const std::string& linkage, const std::string& name) {
    const std::string prototype = fmt::format("{}.func {} ( ) ", linkage, name);
    std::string definition = prototype + generate_body(name);
    functions_.push_back(name);
    if (draw_below(2) == 0) return definition;
    deferred_definitions_ += definition;
    return prototype + choose({"", "; "});
  }

  std::string generate_statement(int index) {
    const std::string linkage = choose({"", ".visible ", ".visible", ".weak "});
    const std::string name = fmt::format("{}{}", choose({"n", "_n", "n$str"}), index);
    switch (draw_below(7)) {
      case 0: return fmt::format(".file {} \"{{.cu\" {}", index + 1, choose({"", ", 1 , 2 "}));
      case 1: return ".visible " + generate_variable(choose({".global", ".const"}), name) + " ; ";
      case 2: return linkage + generate_variable(".shared", shared_variables_.emplace_back(name)) + " ; ";
      case 3:
      case 4: return generate_function(linkage, name);
      default: return linkage + generate_kernel(name);
    }
  }

  std::mt19937 random_;
  std::vector<std::string> shared_variables_;
  std::vector<std::string> functions_;
  std::string deferred_definitions_;
};

TEST_CASE("the description of generated PTX equals that of its cubin") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const int sm = seed % 2 == 0 ? 80 : 90;
    check_matches_ptxas(PtxGenerator(seed).generate_module(sm), sm);
  }
}

}  // namespace
