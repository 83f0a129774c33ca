#include "support/test.hpp"

TEST_CASE("the accessors of a temporary image return values that outlive it") {
  const std::string text = test::make_counter_ptx(1);
  const auto create_image = [&] { return cumod::Image::from_text(text, "a name beyond the small string buffer"); };
  static_assert(!std::is_reference_v<decltype(create_image().globals())>);
  static_assert(!std::is_reference_v<decltype(cumod::Module().name())>);

  std::string symbols;
  for (const auto& global : create_image().globals()) symbols += global.symbol;
  for (const auto& kernel : create_image().kernels()) symbols += kernel.symbol;
  CHECK(symbols == "counterbump");
  const auto& name = create_image().name();
  CHECK(name == "a name beyond the small string buffer");
}

TEST_CASE("a temporary code object of a named image returns references into that image") {
  const cumod::Image image = cumod::Image::from_text(test::make_counter_ptx(1));
  CHECK(&image.select({90}).kernel("bump") == image.kernels().data());
}
