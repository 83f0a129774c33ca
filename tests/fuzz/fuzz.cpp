// libFuzzer's entry for the parser that CUMOD_FUZZ names.
#include "format/cubin.hpp"
#include "format/file_magic.hpp"
#include "format/triton_json.hpp"
#include "format/triton_signature.hpp"
#include "support/parse_image.hpp"
#include "support/text.hpp"

namespace fuzz {

using namespace cumod::detail;

void fuzz_cubin(ByteSpan bytes) {
  if (identify_format(bytes) == FileFormat::cubin) test::parse_image(bytes);
}

void fuzz_fatbin(ByteSpan bytes) {
  if (identify_format(bytes) == FileFormat::fatbin) test::parse_image(bytes);
}

void fuzz_host(ByteSpan bytes) {
  const FileFormat format = identify_format(bytes);
  if (format == FileFormat::host_elf || format == FileFormat::archive) test::parse_image(bytes);
}

/// Covers source, LTO-IR and unknown formats too.
void fuzz_ptx(ByteSpan bytes) {
  const FileFormat format = identify_format(bytes);
  if (format != FileFormat::cubin && !is_container_format(format)) test::parse_image(bytes);
}

/// Its corpus has only files with DWARF or a type section.
void fuzz_types(ByteSpan bytes) { test::parse_image(bytes); }

void fuzz_names(ByteSpan bytes) {
  cumod::KernelInfo kernel;
  kernel.symbol = as_text(bytes);
  const SourceName source = demangle(kernel.symbol);
  kernel.parameters.resize(source.parameters ? source.parameters->size() : 0);
  Signature(kernel).describe_mismatch(std::vector<ArgumentType>(kernel.parameters.size(), {1, ScalarType::untyped}));
  escape_string(get_unqualified_name(canonicalize_name(source.signature())));
}

/// Covers Triton's metadata, export files and MLIR signatures.
void fuzz_triton(ByteSpan bytes) try {
  if (!is_triton_json(bytes)) {
    for (const TritonArgument& argument : parse_triton_signature(as_text(bytes))) argument.format();
    return;
  }
  for (const auto& [kernel, cubin] : parse_triton_json(bytes))
    validate_triton_kernel(kernel, parse_cubin(cubin.get_view()));
} catch (const cumod::Error& error) {
  if (error.code() != cumod::ErrorCode::invalid_image) throw;
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer asks for this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::CUMOD_FUZZ(std::as_bytes(std::span(data, size)));
  return 0;
}
