#include "batch/planner.hpp"

#include "api/handles.hpp"
#include "module/transfer_kernels.hpp"
#include "unit/fixture.hpp"

namespace {

namespace detail = cumod::detail;

struct PlannerFixture : FakeDriverFixture {
  void add_write(const cumod::Memory& destination) {
    const std::vector<std::byte> value(destination.size_bytes());
    recording.add_write(detail::get_shared_state(destination), value.data(), {0, value.size(), 1});
  }

  /// Returns one letter for each step: launch, transfer, commit, direct, graph, if, fork or branch.
  std::string plan_steps(std::span<std::byte> payload_memory = {}) {
    const int call_count = fake_driver::count_all_calls();
    make_plan(recording, {&kernels, payload_memory}, plan);
    CHECK(fake_driver::count_all_calls() == call_count);
    std::string letters;
    for (const detail::Step& step : plan.steps) letters += std::string_view("LTCDGIFB").at(step.index());
    return letters;
  }

  const detail::TransferKernels& kernels = load_transfer_kernels(*detail::get_shared_state(gpu));
  cumod::Module sequence = gpu.load(test::get_module_path("sequence.fatbin"));
  detail::Recording recording{detail::get_shared_state(gpu)};
  detail::Plan plan;
};

TEST_CASE_FIXTURE(PlannerFixture, "the planner reports missing constant staging memory instead of allocating it") {
  for (const char* name : {"constant_00", "device_00", "constant_20"}) add_write(sequence.global(name));
  CHECK(plan_steps() == "DDD");
  REQUIRE(plan.missing_memory.constant_staging_owners.size() == 1);
  plan.missing_memory.constant_staging_owners[0]->allocate_constant_staging();
  CHECK(plan_steps() == "TC");
  CHECK(plan.missing_memory.is_empty());
  CHECK(plan.rewrites_gaps);
  CHECK(plan.constant_owners.size() == 1);
}

TEST_CASE_FIXTURE(PlannerFixture, "the planner reports the pinned memory for payloads that exceed a kernel parameter") {
  const int value = 1;
  for (int group = 0; group < 2; ++group) {
    add_write(gpu.allocate<char>(4096));
    add_write(gpu.allocate<char>(4096));
    recording.add_launch(detail::get_shared_state(basics.kernel("add")), {}, std::array{detail::to_argument(value)});
  }
  CHECK(plan_steps() == "DDLDDL");
  std::vector<std::byte> payload_memory(plan.missing_memory.payload_bytes);
  CHECK(payload_memory.size() >= 4 * 4096);
  CHECK(plan_steps(payload_memory) == "TLTL");
  CHECK(plan.missing_memory.is_empty());
}

TEST_CASE_FIXTURE(PlannerFixture, "branches stage constants at disjoint addresses, and rewrite no gaps") {
  recording.add_fork(2, [&](std::size_t index) {
    for (const char* group : {"0", "2"}) add_write(sequence.global(fmt::format("constant_{}{}", group, 2 * index)));
  });
  CHECK(plan_steps() == "FBDDBDD");
  plan.missing_memory.constant_staging_owners.at(0)->allocate_constant_staging();
  CHECK(plan_steps() == "FBTCCBTCC");
  CHECK_FALSE(plan.rewrites_gaps);
  detail::RangeSet staged;
  for (const detail::Step& step : plan.steps) {
    const auto* commit = std::get_if<detail::CommitStep>(&step);
    if (commit == nullptr) continue;
    CHECK_FALSE(staged.overlaps({commit->source, commit->source + commit->size_bytes}));
    staged.insert({commit->source, commit->source + commit->size_bytes});
  }
}

}  // namespace
