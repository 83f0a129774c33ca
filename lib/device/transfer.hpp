#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define CUMOD_HOST_DEVICE __host__ __device__
#else
#define CUMOD_HOST_DEVICE
#endif

namespace cumod::detail {

/// The parameter of a copy kernel is one `CopyDescriptor` for each row of its grid, followed by the inline payload.
struct CopyDescriptor {
  std::uint64_t destination;
  std::uint64_t source;  ///< An address, or with `inline_payload_flag` an offset into the parameter.
  std::uint64_t size_bytes;
};

inline constexpr std::uint64_t inline_payload_flag = std::uint64_t{1} << 63U;

/// The parameter sizes of the copy kernels. The cost of a launch grows with the declared size, not the used size.
inline constexpr unsigned copy_parameter_sizes[] = {128, 1024, 4096};
inline constexpr const char* copy_symbols[] = {"__cumod_copy_0", "__cumod_copy_1", "__cumod_copy_2"};
inline constexpr const char* fill_symbol = "__cumod_fill";
inline constexpr unsigned copy_kernel_count = 3;

/// The parameter of the fill kernel, which writes `pattern[address % 16]` to each address.
struct alignas(16) FillDescriptor {
  unsigned char pattern[16];
  std::uint64_t destination;
  std::uint64_t size_bytes;
};

inline constexpr unsigned transfer_block_threads = 256;

inline constexpr const char* gather_symbol = "__cumod_gather";
inline constexpr unsigned max_gather_count = 42;

/// The parameter of the gather kernel. Its one block executes the copies, and then sets the `unsigned` at
/// `completion_flag` to 1.
struct GatherDescriptor {
  std::uint64_t completion_flag;
  std::uint64_t copy_count;
  CopyDescriptor copies[max_gather_count];
};

inline constexpr const char* condition_symbol = "__cumod_test_condition";

/// The parameter of the kernel that decides whether a conditional node executes its body.
struct ConditionDescriptor {
  std::uint64_t handle;  ///< A `CUgraphConditionalHandle`.
  const int* condition;
  std::int64_t* counter;  ///< Device memory for the passes of this execution of a loop.
  std::int64_t* total;    ///< Pinned memory that receives the number of passes, or null.
  std::int64_t max_pass_count;
  std::uint16_t is_loop;
  std::uint16_t is_first_test;  ///< Set before the conditional node, and clear at the end of a loop's body.
  std::uint32_t adds_to_total;  ///< Set inside another loop. Otherwise the kernel avoids reading host memory.

  /// Updates the counter and the total, and returns whether the body executes.
  CUMOD_HOST_DEVICE bool evaluate() const {
    const int value = *condition;
    const std::int64_t pass_count = is_first_test ? 0 : *counter + 1;
    const bool executes_body = value != 0 && pass_count < max_pass_count;
    if (is_loop && executes_body) {
      *counter = pass_count;
    } else if (total != nullptr) {
      *total = (adds_to_total ? *total : 0) + pass_count + executes_body;
    }
    return executes_body;
  }
};

}  // namespace cumod::detail
