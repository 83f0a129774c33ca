// Kernels that compute order-sensitive checksums, which detect reordered or lost operations.
#define REPEAT_8(declare, group)                                                                              \
  declare(group##0) declare(group##1) declare(group##2) declare(group##3) declare(group##4) declare(group##5) \
      declare(group##6) declare(group##7)
#define REPEAT_64(declare) \
  REPEAT_8(declare, 0)     \
  REPEAT_8(declare, 1)     \
  REPEAT_8(declare, 2)     \
  REPEAT_8(declare, 3) REPEAT_8(declare, 4) REPEAT_8(declare, 5) REPEAT_8(declare, 6) REPEAT_8(declare, 7)

// device_00 to device_77 and constant_00 to constant_77, numbered in octal.
#define DECLARE(number)                    \
  __device__ unsigned device_##number[16]; \
  __constant__ unsigned constant_##number[16];
REPEAT_64(DECLARE)
__constant__ unsigned char constant_bytes[20000];
__device__ unsigned char device_bytes[1 << 20];

__device__ unsigned hash_combine(unsigned state, unsigned value) { return (state ^ value) * 2654435761U + 1; }

/// Hashes `value`, `Variant` and the grid size into `state`.
template <int Variant>
__global__ void step(unsigned* state, unsigned value) {
  if (blockIdx.x + threadIdx.x == 0) *state = hash_combine(*state, value + Variant + gridDim.x);
}
template __global__ void step<0>(unsigned*, unsigned);
template __global__ void step<1>(unsigned*, unsigned);
template __global__ void step<2>(unsigned*, unsigned);
template __global__ void step<3>(unsigned*, unsigned);

/// Hashes `*device_word` and the first word of `constant_00` into `state`.
__global__ void hash_words(unsigned* state, const unsigned* device_word) {
  *state = hash_combine(*state, *device_word + constant_00[0]);
}

/// Adds a checksum of all globals to `sum`, and modifies `device_00`. Requires a grid of one block.
__global__ void hash_globals(unsigned* sum, unsigned salt) {
  unsigned state = salt + threadIdx.x;
#define HASH_GLOBALS(number) \
  state = hash_combine(hash_combine(state, device_##number[threadIdx.x % 16]), constant_##number[threadIdx.x % 16]);
  REPEAT_64(HASH_GLOBALS)
  for (unsigned index = threadIdx.x; index < sizeof constant_bytes; index += blockDim.x)
    state = hash_combine(state, constant_bytes[index]);
  __syncthreads();
  atomicAdd(sum, state);
  if (threadIdx.x == 0) device_00[salt % 16] = state;
}

/// Increments `mismatch_count` unless `constant_00[0]` equals `first` and `constant_77[0]` equals `last`.
__global__ void check_constants(unsigned* mismatch_count, unsigned first, unsigned last) {
  if (constant_00[0] != first || constant_77[0] != last) atomicAdd(mismatch_count, 1);
}

__global__ void decrement(int* value) { --*value; }
