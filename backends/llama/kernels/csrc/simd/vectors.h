// Operations that are built from the vector type, and so are written once.
#pragma once

#include "simd/target.h"

namespace podium::PODIUM_ISA {

PODIUM_INLINE Floats load(const float* values) {
    Floats vector;
    std::memcpy(&vector, values, sizeof vector);
    return vector;
}

PODIUM_INLINE void store(float* values, Floats vector) {
    std::memcpy(values, &vector, sizeof vector);
}

PODIUM_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
PODIUM_INLINE Floats absolute(Floats values) { return Floats(Words(values) & INT32_MAX); }

PODIUM_INLINE Floats swap_pairs(Floats values) {
    return Floats(Pairs(values) << 32 | Pairs(values) >> 32);
}

PODIUM_INLINE Words broadcast_four(const int8_t* bytes) {
    float bits = 0;  // a float is broadcast by the load unit alone
    std::memcpy(&bits, bytes, sizeof bits);
    return Words(broadcast(bits));
}

// The address need not be valid.
PODIUM_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }

template <int kBytes, bool kForWriting = false>
PODIUM_INLINE void prefetch_range(const void* first) {
    PODIUM_UNROLL
    for (int offset = 0; offset < kBytes; offset += kCacheLine) {
        __builtin_prefetch(static_cast<const char*>(first) + offset, kForWriting ? 1 : 0);
    }
}

// Sixteen bytes from each of kLanes rows. Lane r of vector n gets the nth four bytes of row r.
PODIUM_INLINE std::array<Words, 4> load_transposed(const uint8_t* first, size_t row_bytes) {
    const auto a = Floats(load_segments(first, 4 * row_bytes));
    const auto b = Floats(load_segments(first + row_bytes, 4 * row_bytes));
    const auto c = Floats(load_segments(first + 2 * row_bytes, 4 * row_bytes));
    const auto d = Floats(load_segments(first + 3 * row_bytes, 4 * row_bytes));
    const Floats even_ab = even_lanes(a, b);
    const Floats even_cd = even_lanes(c, d);
    const Floats odd_ab = odd_lanes(a, b);
    const Floats odd_cd = odd_lanes(c, d);
    return {Words(even_lanes(even_ab, even_cd)), Words(even_lanes(odd_ab, odd_cd)),
            Words(odd_lanes(even_ab, even_cd)), Words(odd_lanes(odd_ab, odd_cd))};
}

// Two bytes from each of kLanes rows, as halves. Most of the work falls to the idle scalar units.
PODIUM_INLINE Floats gather_halves(const uint8_t* first, size_t row_bytes) {
    std::array<uint64_t, kLanes / 4> packed{};
    PODIUM_UNROLL
    for (int row = 0; row < kLanes; ++row) {
        Half half = 0;
        std::memcpy(&half, first + row * row_bytes, sizeof half);
        packed[row / 4] |= uint64_t{half} << 16 * (row % 4);
    }
    return from_halves(packed);
}

struct Sum {
    PODIUM_INLINE static Floats of(Floats a, Floats b) { return a + b; }
};

struct Maximum {
    PODIUM_INLINE static Floats of(Floats a, Floats b) { return maximum(a, b); }
};

// Reduces each of kLanes vectors to one number. Lane n of the result is that of vector n.
template <class Reduction, int kCount = kLanes>
PODIUM_INLINE Floats reduce_each(const Floats* vectors) {
    if constexpr (kCount == 1) {
        return *vectors;
    } else {
        const Floats a = reduce_each<Reduction, kCount / 2>(vectors);
        const Floats b = reduce_each<Reduction, kCount / 2>(vectors + kCount / 2);
        return kCount <= 4 ? Reduction::of(even_lanes(a, b), odd_lanes(a, b))
                           : Reduction::of(even_segments(a, b), odd_segments(a, b));
    }
}

// Two to the power of x, for x below 127. Tiny results are zero, since denormals are slow.
PODIUM_INLINE Floats power_of_two(Floats x) {
    constexpr float kSmallestExponent = -64;
    // The Taylor series of 2^f, whose error for f within a half is 1.2e-7.
    constexpr std::array<float, 6> kSeries = {1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F,
                                              2.4022651e-1F, 6.9314718e-1F, 1.0F};
    const Ints whole = round_to_ints(x);
    const Floats fraction = x - to_floats(whole);
    Floats result = broadcast(1.5403530e-4F);
    PODIUM_UNROLL
    for (const float coefficient : kSeries) {
        result = multiply_add(result, fraction, broadcast(coefficient));
    }
    result *= Floats((Words(whole) + 127) << 23);
    return Floats(Ints(result) & ~(x < kSmallestExponent));
}

// Calls `function` with a count of 1 to kMost as a constant, so that its loops can be unrolled.
template <int kMost, class Function>
PODIUM_INLINE void with_constant(int count, const Function& function) {
    if constexpr (kMost > 1) {
        if (count < kMost) {
            with_constant<kMost - 1>(count, function);
            return;
        }
    }
    function(std::integral_constant<int, kMost>{});
}

}  // namespace podium::PODIUM_ISA
