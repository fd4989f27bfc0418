#include "check/reference.h"

#include <algorithm>
#include <cmath>

#include "ggml/library.h"
#include "matmul/node.h"

namespace podium {
namespace {

// `step` is how far apart the values are that an input may be rounded to.
Expected dot(const std::vector<float>& weights, const float* inputs, double step) {
    constexpr double kDeviations = 7;
    double sum = 0;
    double magnitude = 0;
    double squares = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
        sum += weights[i] * inputs[i];
        magnitude += std::abs(weights[i] * inputs[i]);
        squares += weights[i] * weights[i];
    }
    return {sum, kFloatError * magnitude + kDeviations * step * std::sqrt(squares / 12)};
}

}  // namespace

// The weights are decoded by ggml, so this also checks our reading of its formats.
std::vector<Expected> reference_matmul(const Tensor& node) {
    const Matmul matmul{node};
    const TypeTraits& traits = *ggml.type_traits(matmul.weights.type);
    std::vector<Expected> expected;
    std::vector<float> weights(matmul.depth);
    matmul.for_each_product([&](const Product& product) {
        const auto* inputs = matmul.inputs.nth_row<const float>(product.input);
        const auto [lowest, highest] = std::minmax_element(inputs, inputs + matmul.depth);
        const double step =
            std::max(-*lowest, *highest) * (traits.is_quantized ? 1.0 / INT8_MAX : kFixedError);
        for (int row = 0; row < matmul.num_rows; ++row) {
            if (product.matrix < 0) {
                expected.emplace_back();
                continue;
            }
            traits.to_float(matmul.weights.row<const char>(row, product.matrix), weights.data(),
                            matmul.depth);
            expected.push_back(dot(weights, inputs, step));
        }
    });
    return expected;
}

}  // namespace podium
