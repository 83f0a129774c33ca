#pragma once

// Declares the variables that the manual's examples use without defining them.
#include <iostream>

#include <cumod/cumod.hpp>

extern cumod::Context gpu, other_gpu;
extern cumod::Image image;
extern cumod::Module module;
extern cumod::Kernel kernel, advect, project, relax, remesh, test_residual;
extern cumod::Stream stream;
extern cumod::Buffer<float> x, y, field, pixels;
extern cumod::Global<float> now, residual;
extern cumod::Global<int> not_converged, needs_remesh;
extern std::vector<cumod::Buffer<float>> domains;
void enqueue_gemm(CUstream stream);
extern std::array<float, 9> weights;
extern std::vector<float> host_pixels;
extern std::vector<std::byte> bytes;
extern std::vector<std::filesystem::path> paths;
extern float* device_pointer;
extern std::shared_ptr<void> owner;
extern int width, height, count, blocks, steps, cells;
extern bool running;
