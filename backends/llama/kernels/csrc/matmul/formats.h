// Unpacks GGUF's quantised blocks into one form, in which each lane of a vector is a row.
//
// A weight is its group's scale times its quant, plus the group's offset. A format gives a sink
// each group's quants in order, four to a lane, and then finishes the group with those two numbers.
// That costs so little that the weights need no repacking at load.
#pragma once

#include "simd/vectors.h"

namespace podium::PODIUM_ISA {

// The same block of kLanes rows.
struct Blocks {
    const uint8_t* first;
    size_t row_bytes;

    // Sixteen bytes of each block.
    [[nodiscard]] PODIUM_INLINE std::array<Words, 4> read(int offset) const {
        return load_transposed(first + offset, row_bytes);
    }

    // Two bytes of each block, as a half.
    [[nodiscard]] PODIUM_INLINE Floats read_half(int offset) const {
        return gather_halves(first + offset, row_bytes);
    }
};

constexpr uint32_t each_byte(uint32_t value) { return value * 0x01010101U; }
PODIUM_INLINE Words low_nibbles(Words bytes) { return bytes & each_byte(0xF); }
PODIUM_INLINE Words high_nibbles(Words bytes) { return (bytes >> 4) & each_byte(0xF); }
PODIUM_INLINE Floats unsigned_byte(Words bytes, int n) {
    return to_floats(Ints((bytes >> 8 * n) & 0xFF));
}
PODIUM_INLINE Floats signed_byte(Words bytes, int n) {
    return to_floats(Ints(bytes << (24 - 8 * n)) >> 24);
}

template <int kWeights, int kBytes, int kGroup, int kLargest>
struct BlockFormat {
    static constexpr int kBlockSize = kWeights;
    static constexpr int kBlockBytes = kBytes;
    static constexpr int kGroupSize = kGroup;
    static constexpr int kGroups = kWeights / kGroup;  // in a block
    static constexpr int kSteps = kGroup / 4;          // vectors of quants in a group
    static constexpr int kNarrowSteps = steps_before_widening(kLargest);

    // The order in which groups are finished. Every kernel adds them in it, and so rounds alike.
    static constexpr int nth_group(int n) { return n; }
};

// A half scale, and 32 signed bytes.
struct Q8_0 : BlockFormat<32, 34, 32, 255> {
    template <class Sink>
    PODIUM_INLINE static void unpack(const Blocks& blocks, Sink& sink) {
        const Floats scale = blocks.read_half(0);
        PODIUM_UNROLL
        for (int part = 0; part < 2; ++part) {
            const auto bytes = blocks.read(2 + 16 * part);
            PODIUM_UNROLL
            for (int i = 0; i < 4; ++i) {
                sink.add(0, 4 * part + i, bytes[i] ^ each_byte(128));
            }
        }
        sink.finish(0, scale, scale * -128);
    }
};

// A half scale, and 16 bytes whose low nibbles are the first 16 quants.
struct Q4_0 : BlockFormat<32, 18, 32, 15> {
    template <class Sink>
    PODIUM_INLINE static void unpack(const Blocks& blocks, Sink& sink) {
        const Floats scale = blocks.read_half(0);
        const auto bytes = blocks.read(2);
        PODIUM_UNROLL
        for (int i = 0; i < 8; ++i) {
            sink.add(0, i, i < 4 ? low_nibbles(bytes[i]) : high_nibbles(bytes[i - 4]));
        }
        sink.finish(0, scale, scale * -8);
    }
};

// A byte of exponent, and nibbles as in Q4_0, each of which is a float of 4 bits.
struct Mxfp4 : BlockFormat<32, 17, 32, 24> {
    // Twice the value of each nibble, plus 12.
    static constexpr std::array<uint8_t, 16> kQuants = {12, 13, 14, 15, 16, 18, 20, 24,
                                                        12, 11, 10, 9,  8,  6,  4,  0};

    template <class Sink>
    PODIUM_INLINE static void unpack(const Blocks& blocks, Sink& sink) {
        const Words exponents = blocks.read(0)[0] & 0xFF;
        const Floats scale = Floats(exponents << 23) * 0.5F;
        const Words table = load_segments(kQuants.data(), 0);
        const auto bytes = blocks.read(1);
        PODIUM_UNROLL
        for (int i = 0; i < 8; ++i) {
            sink.add(0, i,
                     look_up(table, i < 4 ? low_nibbles(bytes[i]) : high_nibbles(bytes[i - 4])));
        }
        sink.finish(0, scale, scale * -12);
    }
};

// The head of Q4_K and Q5_K: two halves, which multiply eight scales and eight minima of 6 bits.
class ScalesAndMinima {
  public:
    PODIUM_INLINE explicit ScalesAndMinima(const Blocks& blocks) {
        const auto [halves, scales, minima, nibbles] = blocks.read(0);
        scale_ = from_halves(halves);
        minimum_ = -from_halves(halves >> 16);
        scales_ = {scales & each_byte(63), low_nibbles(nibbles) | ((scales >> 2) & each_byte(48))};
        minima_ = {minima & each_byte(63), high_nibbles(nibbles) | ((minima >> 2) & each_byte(48))};
    }

    template <class Sink>
    PODIUM_INLINE void finish(int group, Sink& sink) const {
        sink.finish(group, scale_ * unsigned_byte(scales_[group / 4], group % 4),
                    minimum_ * unsigned_byte(minima_[group / 4], group % 4));
    }

  private:
    Floats scale_;
    Floats minimum_;
    std::array<Words, 2> scales_;
    std::array<Words, 2> minima_;
};

// After the head, each 32 bytes hold one group in their low nibbles and the next in their high.
// Q5_K has 32 more bytes before those, whose nth bits are the fifth bits of group n.
template <int kBits>
struct KQuant : BlockFormat<256, 16 + 32 * kBits, 32, (1 << kBits) - 1> {
    template <class Sink>
    PODIUM_INLINE static void unpack(const Blocks& blocks, Sink& sink) {
        const ScalesAndMinima head(blocks);
        std::array<std::array<Words, 4>, 2> fifth{};
        if constexpr (kBits == 5) {
            fifth = {blocks.read(16), blocks.read(32)};
        }
        PODIUM_UNROLL
        for (int group = 0; group < 8; group += 2) {
            PODIUM_UNROLL
            for (int part = 0; part < 2; ++part) {
                const auto bytes = blocks.read((kBits == 5 ? 48 : 16) + 16 * (group + part));
                PODIUM_UNROLL
                for (int i = 0; i < 4; ++i) {
                    sink.add(group, 4 * part + i,
                             low_nibbles(bytes[i]) | fifth_bits(fifth[part][i], group));
                    sink.add(group + 1, 4 * part + i,
                             high_nibbles(bytes[i]) | fifth_bits(fifth[part][i], group + 1));
                }
            }
            head.finish(group, sink);
            head.finish(group + 1, sink);
        }
    }

    PODIUM_INLINE static Words fifth_bits(Words bytes, int group) {
        return (group < 4 ? bytes << (4 - group) : bytes >> (group - 4)) & each_byte(16);
    }
};

using Q4_K = KQuant<4>;
using Q5_K = KQuant<5>;

// 128 bytes of nibbles, 64 of upper bit pairs, 16 signed scales, and a half that multiplies them.
struct Q6_K : BlockFormat<256, 210, 16, 63> {
    static constexpr int nth_group(int n) { return (n & 0b1010) | (n & 1) << 2 | (n >> 2 & 1); }

    template <class Sink>
    PODIUM_INLINE static void unpack(const Blocks& blocks, Sink& sink) {
        const Floats block_scale = blocks.read_half(208);
        const auto scales = blocks.read(192);
        PODIUM_UNROLL
        for (int part = 0; part < 4; ++part) {
            const auto upper = blocks.read(128 + 16 * part);
            PODIUM_UNROLL
            for (int side = 0; side < 2; ++side) {
                const auto bytes = blocks.read(part / 2 * 64 + 32 * side + part % 2 * 16);
                PODIUM_UNROLL
                for (int high = 0; high < 2; ++high) {
                    const int group = nth_group(4 * part + 2 * side + high);
                    PODIUM_UNROLL
                    for (int i = 0; i < 4; ++i) {
                        const Words pairs =
                            high != 0 ? upper[i] >> 2 * side : upper[i] << (4 - 2 * side);
                        const Words nibbles =
                            high != 0 ? high_nibbles(bytes[i]) : low_nibbles(bytes[i]);
                        sink.add(group, i, nibbles | (pairs & each_byte(48)));
                    }
                    const Floats scale = block_scale * signed_byte(scales[group / 4], group % 4);
                    sink.finish(group, scale, scale * -32);
                }
            }
        }
    }
};

}  // namespace podium::PODIUM_ISA
