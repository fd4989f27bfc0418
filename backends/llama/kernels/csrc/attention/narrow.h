// Attention for a few rows of several KV heads, straight from the cache.
//
// Values are prefetched while their keys are read, and the next keys while the values are.
#pragma once

#include "attention/softmax.h"

namespace podium::PODIUM_ISA {

constexpr int kKeysInRegisters = 4;

// One KV head of a tile's values, as the second matrix of a product.
struct CachedValues {
    const Half* const* rows;
    size_t offset;
    const Half* const* upcoming;
    size_t upcoming_offset;

    [[nodiscard]] PODIUM_INLINE Floats vector(size_t row, size_t column) const {
        if (column % kHalvesInLine == 0) {
            prefetch(upcoming[row] + upcoming_offset + column);
        }
        return load(rows[row] + offset + column);
    }
};

struct NarrowProducts {
    const Attention& attention;
    const Task& task;
    float* query_memory;
    float* tile_memory;
    int width = round_up(task.num_rows(), kLanes);
    int num_kv_heads = task.num_heads / attention.group_size;
    int group_rows = attention.group_size * task.num_tokens;
    size_t key_head_stride = attention.keys.nb[2] / sizeof(Half);
    size_t value_head_stride = attention.values.nb[2] / sizeof(Half);
    FloatMatrix queries{query_memory, static_cast<size_t>(attention.key_size)};  // one in each row
    // For each key in registers and each row, a vector whose sum is the score.
    Floats* dots = reinterpret_cast<Floats*>(tile_memory);

    void read_queries(float scale) const {
        for (int row = 0; row < width; ++row) {
            const float* query = task.query_of(attention, row);
            for (int i = 0; query != nullptr && i < attention.key_size; i += kLanes) {
                store(queries.at(row, i), load(query + i) * scale);
            }
            for (int key = 0; query == nullptr && key < kKeysInRegisters; ++key) {
                dots[key * width + row] = Floats{};
            }
        }
    }

    void score(const KeyTile& tile, const FloatMatrix& scores) const {
        constexpr int kRows = kAccumulators / kKeysInRegisters;
        for (int first = 0; first < tile.count; first += kKeysInRegisters) {
            for (int kv_head = 0; kv_head < num_kv_heads; ++kv_head) {
                for (int row = 0; row < group_rows; row += kRows) {
                    with_constant<kRows>(group_rows - row, [&](auto count) {
                        multiply<count>(tile, first, kv_head, kv_head * group_rows + row);
                    });
                }
            }
            for (int key = 0; key < std::min(kKeysInRegisters, tile.count - first); ++key) {
                for (int row = 0; row < width; row += kLanes) {
                    store(scores.at(first + key, row), reduce_each<Sum>(&dots[key * width + row]));
                }
            }
        }
    }

    template <int kRows>
    PODIUM_INLINE void multiply(const KeyTile& tile, int first, int kv_head, int first_row) const {
        std::array<const Half*, kKeysInRegisters> keys;
        PODIUM_UNROLL
        for (int k = 0; k < kKeysInRegisters; ++k) {
            const int key = std::min(first + k, tile.count - 1);
            keys[k] = tile.keys[key] + kv_head * key_head_stride;
            for (int i = 0; i < attention.value_size; i += kHalvesInLine) {
                prefetch(tile.values[key] + kv_head * value_head_stride + i);
            }
        }
        std::array<std::array<Floats, kRows>, kKeysInRegisters> sums{};
        for (int i = 0; i < attention.key_size; i += kLanes) {
            PODIUM_UNROLL
            for (int k = 0; k < kKeysInRegisters; ++k) {
                const Floats key = load(keys[k] + i);
                PODIUM_UNROLL
                for (int r = 0; r < kRows; ++r) {
                    sums[k][r] = multiply_add(key, queries.vector(first_row + r, i), sums[k][r]);
                }
            }
        }
        PODIUM_UNROLL
        for (int k = 0; k < kKeysInRegisters; ++k) {
            PODIUM_UNROLL
            for (int r = 0; r < kRows; ++r) {
                dots[k * width + first_row + r] = sums[k][r];
            }
        }
    }

    void add_values(const KeyTile& tile, const KeyTile& next, const FloatMatrix& weights,
                    const FloatMatrix& outputs) const {
        const Half* const* upcoming = (next.count >= tile.count ? next : tile).keys.data();
        for (int kv_head = 0; kv_head < num_kv_heads; ++kv_head) {
            const CachedValues values{tile.values.data(), kv_head * value_head_stride, upcoming,
                                      kv_head * key_head_stride};
            const int row = kv_head * group_rows;
            gemm<true>(weights.transposed().from(row), values, outputs.from(row), group_rows,
                       tile.count, attention.value_size);
        }
    }
};

}  // namespace podium::PODIUM_ISA
