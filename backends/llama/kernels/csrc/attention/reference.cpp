#include "check/reference.h"

#include <algorithm>
#include <cmath>

#include "attention/node.h"
#include "ggml/library.h"

namespace podium {
namespace {

// It takes no maximum out of the scores, which is safe for the small ones of the self-check.
void attend(const Attention& attention, int slice, int token, int head, Expected* output) {
    const auto decode = ggml.type_traits(Type::kF16)->to_float;
    const auto* query = attention.queries.row<const float>(token, head, slice);
    const int kv_head = head / attention.group_size;
    std::vector<float> key(attention.key_size);
    std::vector<float> value(attention.value_size);
    const double error = kFixedError * std::sqrt(attention.key_size / 8.0);  // in scores, it grows
    double sum = attention.sinks != nullptr ? std::exp(attention.sinks->row<float>(0)[head]) : 0;
    for (int column = 0; column < attention.num_columns; ++column) {
        const int cell = attention.cell(slice, column);
        const Half bias = attention.mask != nullptr ? attention.mask_row(slice, token)[column] : 0;
        if (cell < 0 || bias == kMaskedOut) {
            continue;
        }
        decode(attention.cached(attention.keys, slice, cell, kv_head), key.data(),
               attention.key_size);
        decode(attention.cached(attention.values, slice, cell, kv_head), value.data(),
               attention.value_size);
        double score = 0;
        for (int i = 0; i < attention.key_size; ++i) {
            score += query[i] * key[i] * attention.scale;
        }
        if (attention.softcap != 0) {
            score = attention.softcap * std::tanh(score / attention.softcap);
        }
        const double weight = std::exp(score + ggml.half_to_float(bias));
        sum += weight;
        const auto [lowest, highest] = std::minmax_element(value.begin(), value.end());
        for (int i = 0; i < attention.value_size; ++i) {
            output[i].value += weight * value[i];
            output[i].tolerance += error * weight * std::max(-*lowest, *highest);
        }
    }
    for (int i = 0; sum > 0 && i < attention.value_size; ++i) {
        output[i] = {output[i].value / sum, output[i].tolerance / sum};
    }
}

}  // namespace

std::vector<Expected> reference_attention(const Tensor& node) {
    const Attention attention{node};
    std::vector<Expected> expected(node.num_rows() * attention.value_size);
    Expected* output = expected.data();
    for (int slice = 0; slice < attention.num_slices; ++slice) {
        for (int token = 0; token < attention.num_tokens; ++token) {
            for (int head = 0; head < attention.num_heads; ++head) {
                attend(attention, slice, token, head, output);
                output += attention.value_size;
            }
        }
    }
    return expected;
}

}  // namespace podium
