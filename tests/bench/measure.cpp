#include "bench/measure.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>

#include "bench/table.hpp"

namespace bench {

void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(fmt::format("A driver call failed with error {}.", static_cast<int>(result)));
}

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(fmt::format("Wrong result: {}.", what));
}

std::string format_size(std::size_t size_bytes) {
  const std::array units{"bytes", "KiB", "MiB", "GiB"};
  std::size_t unit = 0;
  for (; size_bytes % 1024 == 0 && unit + 1 < units.size(); ++unit) size_bytes /= 1024;
  return fmt::format("{} {}", size_bytes, units.at(unit));
}

std::vector<Time> measure_alternating(int rounds, const std::vector<std::function<Time()>>& variants, int warm_up) {
  std::vector<std::vector<Time>> times(variants.size());
  for (int round = 0; round < warm_up + rounds; ++round) {
    for (std::size_t turn = 0; turn < variants.size(); ++turn) {
      const std::size_t index = (turn + static_cast<std::size_t>(round)) % variants.size();
      const Time time = variants[index]();
      if (round >= warm_up) times[index].push_back(time);
    }
  }
  const auto median = [](std::vector<Time>& all, double Time::*which) {
    std::ranges::sort(all, {}, which);
    return (all[all.size() / 2].*which + all[(all.size() - 1) / 2].*which) / 2;
  };
  std::vector<Time> medians(times.size());
  std::ranges::transform(times, medians.begin(), [&](auto& all) {
    return Time{median(all, &Time::host), median(all, &Time::done)};
  });
  return medians;
}

void print_table_header() {
  fmt::print("| {:<58} | {:<26} | {:>11} | {:>10} | {:<14} | {:<12} |\n|---|---|---:|---:|---|---|\n", "Work",
             "Against", "Baseline", "cumod", "Ratio", "Target");
}

void report(const std::string& work, const std::string& baseline, double baseline_microseconds,
            double cumod_microseconds, Target target) {
  const double speedup = baseline_microseconds / cumod_microseconds;
  const bool as_cost = target.kind == Target::at_most || (target.kind == Target::none && speedup < 1);
  const bool met = as_cost ? 1 / speedup <= target.ratio : speedup >= target.ratio;
  fmt::print("| {:<58} | {:<26} | {:>11.2f} | {:>10.2f} | {:<14} | {:<12} |\n", work, baseline, baseline_microseconds,
             cumod_microseconds,
             as_cost ? fmt::format("{:.3f}x time", 1 / speedup) : fmt::format("{:.2f}x faster", speedup),
             target.kind == Target::none ? "" : fmt::format("{} {}", target.ratio, met ? "met" : "MISSED"));
}

void report_time(const std::string& work, double microseconds, double max_microseconds) {
  fmt::print("| {:<58} | {:<26} | {:>11} | {:>10.3f} | {:<14} | {:<12} |\n", work, "", "", microseconds, "",
             fmt::format("{} {}", max_microseconds, microseconds <= max_microseconds ? "met" : "MISSED"));
}

}  // namespace bench
