// The constructs that the DWARF reader has to describe.
struct Base {
  int id;
};
struct Record : Base {
  float gain;
  unsigned low : 3, high : 7;
  union {
    int bits;
    float value;
  };
  short grid[2][3];
  float (*callback)(float);
  Record* next;
};
enum class Mode : unsigned char { slow, fast };

namespace ns {
__device__ Record state;
static __device__ int hidden_count;
}  // namespace ns
__constant__ const int table[4] = {1, 2, 3, 4};
__device__ float level;

extern "C" __global__ void update(Record record, const float4* __restrict__ vectors, Mode mode, float step) {
  ns::state = record;
  ns::hidden_count += table[static_cast<int>(mode)];
  level += vectors->x * step;
}
