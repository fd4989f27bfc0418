// Quantises the inputs of a product to 8 bits, with a scale for every 32 of them.
//
// AVX2 adds each two products in 16 bits, which overflows with weights of 8 bits unless the two
// inputs together stay within 128. For those weights, each pair of inputs gets a whole-number
// factor of its own. It costs no instruction, since widening the sum multiplies anyway, and adds
// precision.
#pragma once

#include "simd/vectors.h"

namespace podium::PODIUM_ISA {

constexpr int kTileDepth = 256;
constexpr int kScaleGroup = 32;

// kTileDepth inputs of one token, for weights of a format.
template <class Format>
struct alignas(32) ActivationTile {
    static constexpr bool kHasFactors = Format::kNarrowSteps == 0;
    static constexpr float kLargestFactor = kHasFactors ? INT8_MAX - 1 : 1;

    std::array<int8_t, kTileDepth> quants;
    std::array<float, kTileDepth / kScaleGroup> scales;
    std::array<float, kTileDepth / Format::kGroupSize> sums;   // of each group's rounded inputs
    std::array<int8_t, kHasFactors ? kTileDepth : 0> factors;  // two bytes for each pair

    // The depth is a multiple of 32.
    void quantize(const float* inputs, int depth) {
        constexpr float kSmallestRange = 1e-30F;        // its inverse is still finite
        constexpr int kVectors = kScaleGroup / kLanes;  // in a group
        const int num_groups = depth / kScaleGroup;

        std::array<std::array<Floats, kVectors>, kTileDepth / kScaleGroup> sizes;
        std::array<Floats, kLanes> largest{};
        for (int group = 0; group < num_groups; ++group) {
            Floats so_far{};
            PODIUM_UNROLL
            for (int v = 0; v < kVectors; ++v) {
                sizes[group][v] = magnitudes(load(inputs + group * kScaleGroup + v * kLanes));
                so_far = maximum(so_far, sizes[group][v]);
            }
            largest[group] = so_far;
        }
        const Floats ranges =
            maximum(broadcast(kSmallestRange), reduce_each<Maximum>(largest.data()));
        const Floats steps = ranges / (INT8_MAX * kLargestFactor);
        const Floats inverses = 1 / steps;
        std::memcpy(scales.data(), &steps, sizeof scales);

        std::array<Floats, std::max(kLanes, kTileDepth / Format::kGroupSize)> totals{};
        for (int group = 0; group < num_groups; ++group) {
            const Floats inverse = broadcast(inverses[group]);
            std::array<Floats, kVectors> factor;
            std::array<Floats, kScaleGroup / Format::kGroupSize> total{};
            PODIUM_UNROLL
            for (int v = 0; v < kVectors; ++v) {
                factor[v] =
                    choose_factors(sizes[group][v] * inverse, group * kScaleGroup + v * kLanes);
            }
            PODIUM_UNROLL
            for (int v = 0; v < kVectors; ++v) {
                const int at = group * kScaleGroup + v * kLanes;
                const Ints rounded = round_to_ints(load(inputs + at) * inverse / factor[v]);
                store_bytes(&quants[at], rounded);
                total[v * kLanes / Format::kGroupSize] += to_floats(rounded) * factor[v];
            }
            PODIUM_UNROLL
            for (size_t part = 0; part < total.size(); ++part) {
                totals[group * total.size() + part] = total[part] * scales[group];
            }
        }
        for (size_t group = 0; group < sums.size(); group += kLanes) {
            const Floats reduced = reduce_each<Sum>(&totals[group]);
            std::memcpy(&sums[group], &reduced, std::min(sizeof reduced, sizeof sums));
        }
    }

  private:
    PODIUM_INLINE static Floats magnitudes(Floats values) {
        if constexpr (kHasFactors) {
            const Floats partners = swap_pairs(values);
            return maximum(maximum(absolute(values), absolute(partners)),
                           absolute(values + partners));
        }
        return absolute(values);
    }

    PODIUM_INLINE Floats choose_factors(Floats sizes, int at) {
        if constexpr (kHasFactors) {
            const Ints rounded_up = round_to_ints(sizes * (1.0F / INT8_MAX) + 0.501F);
            store_bytes(&factors[at], Ints(Pairs(rounded_up) & UINT32_MAX));
            return to_floats(rounded_up);
        }
        return broadcast(1);
    }
};

}  // namespace podium::PODIUM_ISA
