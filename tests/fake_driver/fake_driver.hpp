#pragma once

#include <cuda.h>

#include <array>
#include <map>
#include <string>
#include <vector>

/// A fake driver. It has two GPUs, sm_90 and sm_86, keeps memory and handles, and records calls. It runs
/// queued work as late as CUDA allows, replays graphs, and emulates the kernels that kernels.cpp lists.
/// FAKE_DRIVER_VERSION, FAKE_DRIVER_ABSENT (an entry point) and FAKE_DRIVER_INIT (a CUresult) change how it starts.
namespace fake_driver {

struct Launched {
  std::string symbol;
  CUmodule module;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  CUstream stream;
  std::vector<std::string> arguments;
  bool is_dependent = false;
  bool is_cooperative = false;
  std::array<unsigned, 3> cluster{};  ///< Zero without the attribute.
};

/// How often this thread has called `operator new` and locked a mutex outside the fake driver.
struct Costs {
  std::size_t allocations = 0;
  std::size_t locks = 0;
};

/// Clears the record when it starts. When it ends, it fails the test if an object leaked or a call broke a rule.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();
};

int count_calls(const std::string& entry_point);
int count_all_calls();
/// Calls that wait for running kernels in the real driver, and waits for streams and events that had pending work.
int count_waiting_calls();
Costs get_costs();
/// Includes each kernel node of each graph launch once.
std::vector<Launched> get_launches();
CUmodule get_module(CUfunction function);
/// Returns the parameters of `cuTensorMapEncodeTiled` that the `bytes` of a map encode, except the address.
std::string describe_tensor_map(std::string_view bytes);
/// The bytes of the last module that was loaded.
std::string get_last_image();

/// The number of objects of a kind that exist: "context", "module", "memory", "pinned", "stream", "event", "graph".
int count_live_objects(const std::string& kind);

/// Makes the next call of an entry point fail.
void fail_next(const std::string& entry_point, CUresult result);
/// Makes the call after `skipped` others fail, not counting those that only release. Negative turns it off.
void fail_after(int skipped, CUresult result);
/// The entry point that `fail_after` hit, or nothing.
std::string get_failed_call();

void set_memory_bytes(std::size_t capacity);
/// Makes the kernel of `test::make_counter_ptx` add 1 to its counter, whatever its amount.
void emulate_bump();
/// Makes the GPUs of contexts that are created from now on lack memory pools.
void disable_memory_pools();
/// The memory that pools have reserved, and that of plain allocations, arrays and globals.
std::size_t get_device_bytes();
std::size_t get_pinned_bytes();
int get_stream_priority(CUstream stream);
/// Whether queries of streams and events report pending work as unfinished. Otherwise they run it. A read that
/// is queried repeatedly always runs.
void set_busy(bool busy);
/// Does what `cudaDeviceReset` does.
void reset_primary(int device);

CUcontext get_current_context();
CUcontext create_context(int device);
void destroy_context(CUcontext context);

void begin_capture(CUstream stream);
void end_capture();
/// Ends the capture and destroys its graph.
void drop_captured_graph();

}  // namespace fake_driver
