// For a few tokens, which wait for memory: weights are multiplied as they are unpacked.
#pragma once

#include "matmul/panel.h"

namespace podium::PODIUM_ISA {

constexpr int kMostDirectTokens = 2;

template <class Format, int kTokens>
struct MultiplyingSink {
    const std::array<const ActivationTile<Format>*, kTokens>& inputs;
    std::array<Floats, kTokens>& sums;
    size_t first_group;
    std::array<std::array<GroupDot<Format>, kTokens>, Format::kGroups> dots{};

    PODIUM_INLINE void add(int group, int step, Words quants) {
        PODIUM_UNROLL
        for (int t = 0; t < kTokens; ++t) {
            dots[group][t].add(quants, *inputs[t], first_group + group, step);
        }
    }

    PODIUM_INLINE void finish(int group, Floats scale, Floats offset) {
        PODIUM_UNROLL
        for (int t = 0; t < kTokens; ++t) {
            sums[t] =
                dots[group][t].added_to(sums[t], scale, offset, *inputs[t], first_group + group);
        }
    }
};

template <class Format, int kTokens>
void multiply_directly(const Matmul& matmul, const ActivationTile<Format>* activations,
                       const Panel& panel) {
    constexpr unsigned kBlocksInTile = kTileDepth / Format::kBlockSize;
    std::array<PanelSums, kTokens> results;
    const uint8_t* upcoming = panel.upcoming;
    for (int v = 0; v < kPanelVectors; ++v) {
        std::array<Floats, kTokens> sums{};
        for (int block = 0; block < matmul.depth / Format::kBlockSize; ++block) {
            std::array<const ActivationTile<Format>*, kTokens> inputs;
            PODIUM_UNROLL
            for (int t = 0; t < kTokens; ++t) {
                inputs[t] = &activations[block / kBlocksInTile * matmul.num_inputs +
                                         panel.products[t].input];
            }
            MultiplyingSink<Format, kTokens> sink{inputs, sums,
                                                  block % kBlocksInTile * Format::kGroups};
            prefetch_range<kLanes * Format::kBlockBytes>(upcoming);
            upcoming += kLanes * Format::kBlockBytes;
            Format::unpack(panel.blocks<Format>(matmul.weights.nb[1], v, block), sink);
        }
        PODIUM_UNROLL
        for (int t = 0; t < kTokens; ++t) {
            results[t][v] = sums[t];
        }
    }
    for (int t = 0; t < kTokens; ++t) {
        panel.write(t, results[t]);
    }
}

}  // namespace podium::PODIUM_ISA
