// Attention for many rows of one KV head. A tile of the cache is converted once for all of them,
// and the products are in fixed point.
#pragma once

#include "attention/softmax.h"

namespace podium::PODIUM_ISA {

struct CachedRows {
    const Half* const* rows;

    [[nodiscard]] PODIUM_INLINE Floats vector(size_t row, size_t column) const {
        return load(rows[row] + column);
    }
};

struct WideProducts {
    const Attention& attention;
    const Task& task;
    float* query_memory;
    float* tile_memory;
    int width = round_up(task.num_rows(), kLanes);
    FloatMatrix queries{query_memory, static_cast<size_t>(width)};  // one in each column
    alignas(kCacheLine) std::array<float, kMostWideRows> query_steps{};
    alignas(kCacheLine) std::array<float, kMostWideRows> weight_steps{};

    void read_queries(float scale) {
        for (int row = 0; row < width; ++row) {
            const float* query = task.query_of(attention, row);
            for (int i = 0; i < attention.key_size; ++i) {
                *queries.at(i, row) = query != nullptr ? query[i] * scale : 0;
            }
        }
        round_columns(queries, attention.key_size, width, {queries, query_steps.data()});
    }

    void score(const KeyTile& tile, const FloatMatrix& scores) {
        const FixedMatrix keys = tile_of(kTileKeys, attention.key_size / 2);
        round_rows(CachedRows{tile.keys.data()}, tile.count, attention.key_size, keys);
        for (int key = 0; key < tile.count; key += kGemmRows) {
            const int count = std::min(kGemmRows, tile.count - key);
            prefetch_rows(&tile.values[key], count, attention.value_size);
            gemm<false>(keys.from(key), FixedMatrix{queries, query_steps.data()}, scores.from(key),
                        count, attention.key_size, width);
        }
    }

    void add_values(const KeyTile& tile, const KeyTile& next, const FloatMatrix& weights,
                    const FloatMatrix& outputs) {
        const FixedMatrix values = tile_of(kTileKeys / 2, attention.value_size);
        const FixedMatrix rounded{weights, weight_steps.data()};
        round_columns(CachedRows{tile.values.data()}, tile.count, attention.value_size, values);
        prefetch_rows(next.keys.data(), next.count, attention.key_size);
        round_columns(weights, tile.count, width, rounded);
        gemm<true>(rounded.transposed(), values, outputs, task.num_rows(), tile.count,
                   attention.value_size);
    }

    // The pairs take half of the tile's memory, so the steps fit behind them.
    [[nodiscard]] FixedMatrix tile_of(size_t num_rows, size_t num_columns) const {
        return {{tile_memory, num_columns}, tile_memory + num_rows * num_columns};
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
