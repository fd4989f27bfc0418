// A MUL_MAT or MUL_MAT_ID node, read as products of one matrix with one row of inputs each.
#pragma once

#include "ggml/abi.h"

namespace podium {

inline constexpr std::array<Type, 6> kQuantizedTypes = {Type::kQ4_K, Type::kQ5_K, Type::kQ6_K,
                                                        Type::kQ8_0, Type::kQ4_0, Type::kMxfp4};

struct Product {
    int32_t matrix;  // -1 is no expert, whose output is zero
    int32_t input;   // which row of the inputs
    float* output;
};

struct Matmul {
    const Tensor& node;
    const Tensor& weights = *node.src[0];
    const Tensor& inputs = *node.src[1];
    int depth = static_cast<int>(weights.ne[0]);
    int num_rows = static_cast<int>(weights.ne[1]);
    int num_matrices = static_cast<int>(weights.ne[2]);
    int num_inputs = static_cast<int>(inputs.num_rows());
    int num_products = static_cast<int>(node.num_rows());

    template <class Visit>
    void for_each_product(const Visit& visit) const {
        for (int64_t i3 = 0; i3 < node.ne[3]; ++i3) {
            for (int64_t i2 = 0; i2 < node.ne[2]; ++i2) {
                const int64_t first_input = (i3 * inputs.ne[2] + i2) * inputs.ne[1];
                for (int64_t i1 = 0; i1 < node.ne[1]; ++i1) {
                    // All the experts of a token may share one input.
                    const int64_t input = first_input + (inputs.ne[1] > 1 ? i1 % inputs.ne[1] : 0);
                    visit(Product{matrix_of(i1, i2), static_cast<int32_t>(input),
                                  node.row<float>(i1, i2, i3)});
                }
            }
        }
    }

    [[nodiscard]] int32_t matrix_of(int64_t i1, int64_t i2) const {
        if (node.op == Op::kMulMatId) {
            const Tensor& experts = *node.src[2];
            return experts.row<int32_t>(i2)[i1 * experts.nb[0] / sizeof(int32_t)];
        }
        return static_cast<int32_t>(i2 / (node.ne[2] / num_matrices));
    }
};

}  // namespace podium
