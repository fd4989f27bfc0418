// Attention for many rows of one KV head. A tile of the cache is converted once for all of them.
#pragma once

#include "attention/softmax.h"

namespace podium::PODIUM_ISA {

struct WideProducts {
    const Attention& attention;
    const Task& task;
    float* query_memory;
    float* tile_memory;
    int width = round_up(task.num_rows(), kLanes);
    FloatMatrix queries{query_memory, static_cast<size_t>(width)};  // one in each column

    void set_query(int row, const float* query, float scale) const {
        for (int i = 0; i < attention.key_size; ++i) {
            *queries.at(i, row) = query != nullptr ? query[i] * scale : 0;
        }
    }

    void score(const KeyTile& tile, const FloatMatrix& scores) const {
        const FloatMatrix keys = convert(tile.keys, tile.count, attention.key_size);
        for (int key = 0; key < tile.count; key += kGemmRows) {
            const int count = std::min(kGemmRows, tile.count - key);
            prefetch_rows(&tile.values[key], count, attention.value_size);
            gemm<false>(keys.from(key), queries, scores.from(key), count, attention.key_size,
                        width);
        }
    }

    void add_values(const KeyTile& tile, const KeyTile& next, const FloatMatrix& weights,
                    const FloatMatrix& outputs) const {
        const FloatMatrix values = convert(tile.values, tile.count, attention.value_size);
        prefetch_rows(next.keys.data(), next.count, attention.key_size);
        gemm<true>(weights.transposed(), values, outputs, task.num_rows(), tile.count,
                   attention.value_size);
    }

    [[nodiscard]] FloatMatrix convert(const std::array<const Half*, kTileKeys>& rows, int count,
                                      int size) const {
        for (int row = 0; row < count; ++row) {
            for (int i = 0; i < size; i += kLanes) {
                store(tile_memory + row * size + i, load(rows[row] + i));
            }
        }
        return {tile_memory, static_cast<size_t>(size)};
    }

    static void prefetch_rows(const Half* const* rows, int count, int size) {
        for (int row = 0; row < count; ++row) {
            for (int i = 0; i < size; i += kHalvesInLine) {
                prefetch(rows[row] + i);
            }
        }
    }
};

}  // namespace podium::PODIUM_ISA
