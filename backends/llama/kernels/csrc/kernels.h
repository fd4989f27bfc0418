// All the kernels, for the instruction set that `simd/target.h` chooses.
#pragma once

#include "attention/kernel.h"
#include "matmul/half_kernel.h"
#include "matmul/kernel.h"

namespace podium::PODIUM_ISA {

inline Kernel* matmul_kernel(const Tensor& node) {
    const Tensor& weights = *node.src[0];
    // A hint says that the weights are a known transform, for which ggml has a shorter way.
    const bool has_hint = node.op == Op::kMulMat && node.op_params[1] != 0;
    if (has_hint || weights.ne[1] < kPanelRows || weights.ne[3] != 1 ||
        !node.src[1]->has_rows_of(Type::kF32, sizeof(float))) {
        return nullptr;
    }
    switch (weights.type) {
        case Type::kQ4_K: return MatmulKernel<Q4_K>::if_it_serves(node);
        case Type::kQ5_K: return MatmulKernel<Q5_K>::if_it_serves(node);
        case Type::kQ6_K: return MatmulKernel<Q6_K>::if_it_serves(node);
        case Type::kQ8_0: return MatmulKernel<Q8_0>::if_it_serves(node);
        case Type::kQ4_0: return MatmulKernel<Q4_0>::if_it_serves(node);
        case Type::kMxfp4: return MatmulKernel<Mxfp4>::if_it_serves(node);
        case Type::kF16: return HalfMatmulKernel::if_it_serves(node);
        default: return nullptr;
    }
}

// NOLINTNEXTLINE(misc-definitions-in-headers): each source file has its own namespace
Kernel* find_kernel(const Tensor& node) {
    switch (node.op) {
        case Op::kMulMat:
        case Op::kMulMatId: return matmul_kernel(node);
        case Op::kFlashAttention: return attention_kernel(node);
        default: return nullptr;
    }
}

}  // namespace podium::PODIUM_ISA

PODIUM_END_OF_TARGET
