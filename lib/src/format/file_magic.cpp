#include "format/file_magic.hpp"

#include <algorithm>
#include <array>

#include "format/elf.hpp"
#include "format/fatbin.hpp"
#include "format/host_binary.hpp"
#include "format/ptx.hpp"
#include "format/triton_json.hpp"
#include "support/text.hpp"

namespace cumod::detail {

static_assert(identifying_prefix_bytes >= sizeof(Elf64_Ehdr));

FileFormat identify_format(ByteSpan bytes) {
  constexpr std::string_view lto_ir_magic = "\xED\x43\x4E\x7F";
  const std::string_view text = as_text(bytes);
  if (text.starts_with(elf_magic)) {
    // A truncated header counts as a cubin, whose parser reports the truncation.
    const bool is_host_elf =
        bytes.size() >= sizeof(Elf64_Ehdr) && Reader(bytes).get<Elf64_Ehdr>(0, "the ELF header").e_machine != EM_CUDA;
    return is_host_elf ? FileFormat::host_elf : FileFormat::cubin;
  }
  if (text.starts_with(fatbin_magic)) return FileFormat::fatbin;
  if (text.starts_with(archive_magic)) return FileFormat::archive;
  if (text.starts_with(lto_ir_magic)) return FileFormat::lto_ir;
  if (is_triton_json(bytes)) return FileFormat::triton;
  if (has_ptx_header(bytes)) return FileFormat::ptx;
  constexpr std::array cuda_keywords{"__global__", "__device__", "__constant__"};
  const bool is_source = !contains(text, {"\0", 1}) && std::ranges::any_of(cuda_keywords, [&](const char* keyword) {
    return contains(text, keyword);
  });
  return is_source ? FileFormat::source : FileFormat::unknown;
}

std::string_view describe_unsupported_format(ByteSpan bytes) {
  const std::string_view text = as_text(bytes);
  const auto has_magic = [&](std::string_view magic) { return text.starts_with(magic); };
  constexpr std::size_t tar_magic_offset = 257;
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return "empty";
  if (has_magic("version https://git-lfs")) return "a Git LFS pointer, not the file itself. Run git lfs pull";
  if (has_magic("\x1F\x8B")) return "compressed with gzip. Decompress it first";
  if (has_magic("\x28\xB5\x2F\xFD")) return "compressed with zstd. Decompress it first";
  if (has_magic("\xFD"
                "7zXZ"))
    return "compressed with xz. Decompress it first";
  if (has_magic("BZh")) return "compressed with bzip2. Decompress it first";
  if (has_magic("PK\x03\x04")) return "a zip archive. Extract it first";
  if (has_magic("7z\xBC\xAF")) return "a 7z archive. Extract it first";
  if (text.substr(std::min(text.size(), tar_magic_offset)).starts_with("ustar"))
    return "a tar archive. Extract it first";
  if (has_magic("!<thin>"))
    return "a thin archive, which has only the paths of its members. Load the members, or build it without ar's T "
           "modifier";
  if (has_magic("MZ")) return "a Windows program or library. Extract its fatbin with cuobjdump";
  if (has_magic("BC\xC0\xDE")) return "LLVM bitcode. Compile it to PTX first";
  if (has_magic("<!") || has_magic("<html")) return "a web page. Download the file itself";
  if (has_magic("//") && contains(text, "\r") && !contains(text, "\n"))
    return "one long comment, because its lines end in CR alone. Save it with LF or CRLF";
  return "not a cubin, a fatbin, PTX, CUDA source or a host file with device code";
}

}  // namespace cumod::detail
