#include "format/text_encoding.hpp"

#include <iconv.h>

#include <bit>

#include "format/reader.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {

Bytes convert_to_utf8(const Bytes& bytes) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  const std::string_view text = as_text(bytes.get_view());
  if (text.starts_with(byte_order_mark)) return bytes.slice(bytes.get_view().subspan(byte_order_mark.size()));
  if (!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF")) return bytes;

  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (std::bit_cast<std::intptr_t>(converter) == -1)
    throw_invalid_image("is UTF-16 text, which this system cannot convert.");
  const ScopeExit close_converter([&] { ::iconv_close(converter); });
  std::size_t free_bytes = text.size() / 2 * 3;
  const Bytes converted = Bytes::allocate_filled(free_bytes, [&](std::span<std::byte> output) {
    auto* input_cursor = const_cast<char*>(text.data());
    auto* output_cursor = reinterpret_cast<char*>(output.data());
    std::size_t unread_bytes = text.size();
    ::iconv(converter, &input_cursor, &unread_bytes, &output_cursor, &free_bytes);
    if (unread_bytes != 0)
      throw_invalid_image("is truncated or corrupt: it has a UTF-16 byte-order mark, but is not valid UTF-16.");
  });
  return converted.slice(converted.get_view().first(converted.size() - free_bytes));
}

}  // namespace cumod::detail
