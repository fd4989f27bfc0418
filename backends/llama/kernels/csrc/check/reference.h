// What the kernels compute, one number at a time.
#pragma once

#include <vector>

#include "ggml/abi.h"

namespace podium {

constexpr double kFloatError = 3e-5;  // as a share of the terms that were added
constexpr double kFixedError = 5e-4;  // of 16-bit fixed point, as a share of the largest operand

struct Expected {
    double value = 0;
    double tolerance = 0;
};

// Each gives the node's elements in order.
std::vector<Expected> reference_matmul(const Tensor& node);
std::vector<Expected> reference_attention(const Tensor& node);

}  // namespace podium
