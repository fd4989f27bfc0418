// Offers the nodes of ggml's CPU graphs to our kernels.
#pragma once

#include "ggml/abi.h"

namespace podium {

// The kernel for a node, or null to leave it to ggml. It goes by types and shapes alone.
using KernelFinder = Kernel* (*)(const Tensor& node);

// Takes effect for every graph from now on. Null leaves all nodes to ggml.
void use_kernels(KernelFinder finder);

// The kernel that computes this node now, if any.
Kernel* kernel_in_use(const Tensor& node);

// Whether ggml gives quantised weights to Intel's matrix units, and so away from our kernels.
bool uses_amx();

}  // namespace podium
