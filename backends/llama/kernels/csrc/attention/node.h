// A FLASH_ATTN_EXT node.
//
// Its tokens come in slices. Each token has a row of the mask, whose columns are cells of the
// cache: all of them in order, or those that `kv_rows` lists for the slice.
#pragma once

#include <cstring>

#include "ggml/abi.h"

namespace podium {

constexpr Half kMaskedOut = 0xFC00;  // minus infinity

struct Attention {
    const Tensor& node;
    const Tensor& queries = *node.src[0];
    const Tensor& keys = *node.src[1];
    const Tensor& values = *node.src[2];
    const Tensor* mask = node.src[3];
    const Tensor* sinks = node.src[4];
    const Tensor* kv_rows = node.src[5];
    float scale = parameter(0);
    float max_bias = parameter(1);  // of ALiBi
    float softcap = parameter(2);
    int key_size = static_cast<int>(keys.ne[0]);
    int value_size = static_cast<int>(values.ne[0]);
    int num_tokens = static_cast<int>(queries.ne[1]);  // in each slice
    int num_heads = static_cast<int>(queries.ne[2]);
    int num_slices = static_cast<int>(queries.ne[3]);
    int num_kv_heads = static_cast<int>(keys.ne[2]);
    int group_size = num_heads / num_kv_heads;
    int num_columns = static_cast<int>(kv_rows != nullptr ? kv_rows->ne[0] : keys.ne[1]);

    [[nodiscard]] float parameter(int index) const {
        float value = 0;
        std::memcpy(&value, &node.op_params[index], sizeof value);
        return value;
    }

    [[nodiscard]] const Half* mask_row(int slice, int token) const {
        return mask->row<const Half>(token, 0, slice % mask->ne[3]);
    }

    // Negative for a column that only pads the list.
    [[nodiscard]] int cell(int slice, int column) const {
        return kv_rows != nullptr ? kv_rows->row<const int32_t>(slice)[column] : column;
    }

    [[nodiscard]] const Half* cached(const Tensor& cache, int slice, int cell, int kv_head) const {
        return cache.row<const Half>(cell, kv_head, kv_rows != nullptr ? 0 : slice);
    }
};

}  // namespace podium
