// For many tokens: a tile of weights is unpacked once, into the first-level cache, for all of them.
#pragma once

#include "matmul/panel.h"

namespace podium::PODIUM_ISA {

constexpr int kTokensInRegisters = kHasVnni ? 6 : 4;
constexpr int kSmallestGroup = 16;

// kTileDepth weights of kLanes rows.
struct WeightTile {
    std::array<Words, kTileDepth / 4> quants;
    std::array<Floats, kTileDepth / kSmallestGroup> scales;
    std::array<Floats, kTileDepth / kSmallestGroup> offsets;
};

using PanelTile = std::array<WeightTile, kPanelVectors>;

template <class Format>
struct StoringSink {
    WeightTile& tile;
    int first_group;

    PODIUM_INLINE void add(int group, int step, Words quants) {
        tile.quants[(first_group + group) * Format::kSteps + step] = quants;
    }

    PODIUM_INLINE void finish(int group, Floats scale, Floats offset) {
        tile.scales[first_group + group] = scale;
        tile.offsets[first_group + group] = offset;
    }
};

template <class Format>
void unpack_tile(const Panel panel, size_t row_bytes, int start, int depth, PanelTile& tile) {
    for (int v = 0; v < kPanelVectors; ++v) {
        for (int block = 0; block < depth / Format::kBlockSize; ++block) {
            StoringSink<Format> sink{tile[v], block * Format::kGroups};
            Format::unpack(panel.blocks<Format>(row_bytes, v, start / Format::kBlockSize + block),
                           sink);
        }
    }
}

// It prefetches a tile's worth of weights as it goes. In one burst, that would stall it.
template <class Format, int kTokens>
void multiply_tile(const PanelTile& weights, int depth, const ActivationTile<Format>* activations,
                   const Product* products, const uint8_t* upcoming, PanelSums* __restrict sums) {
    constexpr int kGroupBytes = kPanelRows * Format::kBlockBytes / Format::kGroups;
    std::array<const ActivationTile<Format>*, kTokens> inputs;
    PODIUM_UNROLL
    for (int t = 0; t < kTokens; ++t) {
        inputs[t] = &activations[products[t].input];
    }
    for (int n = 0; n < depth / Format::kGroupSize; ++n) {
        const int group = Format::nth_group(n);
        prefetch_range<kGroupBytes>(upcoming + n * kGroupBytes);
        std::array<std::array<GroupDot<Format>, kPanelVectors>, kTokens> dots{};
        PODIUM_UNROLL
        for (int step = 0; step < Format::kSteps; ++step) {
            const int at = group * Format::kSteps + step;
            PODIUM_UNROLL
            for (int t = 0; t < kTokens; ++t) {
                PODIUM_UNROLL
                for (int v = 0; v < kPanelVectors; ++v) {
                    dots[t][v].add(weights[v].quants[at], *inputs[t], group, step);
                }
            }
        }
        PODIUM_UNROLL
        for (int t = 0; t < kTokens; ++t) {
            PODIUM_UNROLL
            for (int v = 0; v < kPanelVectors; ++v) {
                sums[t][v] = dots[t][v].added_to(sums[t][v], weights[v].scales[group],
                                                 weights[v].offsets[group], *inputs[t], group);
            }
        }
    }
}

template <class Format>
void multiply_in_tiles(const Matmul& matmul, const ActivationTile<Format>* activations,
                       const Panel& panel) {
    PanelTile tile;
    std::array<PanelSums, kTokensPerUnpacking> sums;
    for (int first = 0; first < panel.num_products; first += kTokensPerUnpacking) {
        const Product* products = panel.products + first;
        const int num_tokens = std::min(kTokensPerUnpacking, panel.num_products - first);
        std::fill_n(sums.begin(), num_tokens, PanelSums{});
        for (int start = 0; start < matmul.depth; start += kTileDepth) {
            const int depth = std::min(kTileDepth, matmul.depth - start);
            const ActivationTile<Format>* inputs =
                activations + start / kTileDepth * matmul.num_inputs;
            const uint8_t* upcoming =
                panel.upcoming + start / Format::kBlockSize * Format::kBlockBytes * kPanelRows;
            unpack_tile<Format>(panel, matmul.weights.nb[1], start, depth, tile);
            for (int t = 0; t < num_tokens; t += kTokensInRegisters) {
                with_constant<kTokensInRegisters>(num_tokens - t, [&](auto count) {
                    for (int n = 0; start == 0 && n < count; ++n) {
                        panel.prefetch_output(first + t + n);
                    }
                    multiply_tile<Format, count>(tile, depth, inputs, products + t, upcoming,
                                                 &sums[t]);
                });
            }
        }
        for (int t = 0; t < num_tokens; ++t) {
            panel.write(first + t, sums[t]);
        }
    }
}

}  // namespace podium::PODIUM_ISA
