// The vector type for AVX2. `avx512.h` has the same names; arithmetic is the compiler's own.
#pragma once

namespace podium::avx2 {

constexpr int kLanes = 8;
constexpr int kAccumulators = 12;  // the registers that a block of sums may take
constexpr bool kHasVnni = false;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));  // each lane is four bytes of one row
using Pairs = uint64_t __attribute__((vector_size(32)));

PODIUM_INLINE Floats broadcast(float value) { return _mm256_set1_ps(value); }
PODIUM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
PODIUM_INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
PODIUM_INLINE Floats square_root(Floats values) { return _mm256_sqrt_ps(values); }
PODIUM_INLINE Ints round_to_ints(Floats values) { return Ints(_mm256_cvtps_epi32(values)); }

PODIUM_INLINE Floats load(const Half* halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
}

// Reads the low 16 bits of each lane as a half.
PODIUM_INLINE Floats from_halves(Words words) {
    const auto low = __m256i(words & 0xFFFF);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

PODIUM_INLINE Floats from_halves(const std::array<uint64_t, 2>& packed) {
    return _mm256_cvtph_ps(
        _mm_set_epi64x(static_cast<int64_t>(packed[1]), static_cast<int64_t>(packed[0])));
}

PODIUM_INLINE __m128i to_shorts(Ints values) {
    return _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)),
                           _mm256_extracti128_si256(__m256i(values), 1));
}

PODIUM_INLINE void store_shorts(void* shorts, Ints values) {
    _mm_storeu_si128(static_cast<__m128i*>(shorts), to_shorts(values));
}

// The low 16 bits of each lane of both.
PODIUM_INLINE Words join_shorts(Words low, Words high) {
    return Words(_mm256_blend_epi16(__m256i(low), __m256i(high << 16), 0xAA));
}

PODIUM_INLINE void store_bytes(int8_t* bytes, Ints values) {
    const __m128i shorts = to_shorts(values);
    _mm_storel_epi64(reinterpret_cast<__m128i*>(bytes), _mm_packs_epi16(shorts, shorts));
}

// Sixteen bytes from `first`, then sixteen from `step` bytes further on.
PODIUM_INLINE Words load_segments(const uint8_t* first, size_t step) {
    const __m128i low = _mm_loadu_si128(reinterpret_cast<const __m128i*>(first));
    const __m128i high = _mm_loadu_si128(reinterpret_cast<const __m128i*>(first + step));
    return Words(
        _mm256_blend_epi32(_mm256_castsi128_si256(low), _mm256_broadcastsi128_si256(high), 0xF0));
}

// Within each segment of four lanes, lanes 0 and 2 (or 1 and 3) of `a`, and then of `b`.
PODIUM_INLINE Floats even_lanes(Floats a, Floats b) { return _mm256_shuffle_ps(a, b, 0x88); }
PODIUM_INLINE Floats odd_lanes(Floats a, Floats b) { return _mm256_shuffle_ps(a, b, 0xDD); }

// The even (or odd) segments of `a`, and then those of `b`.
PODIUM_INLINE Floats even_segments(Floats a, Floats b) {
    return _mm256_permute2f128_ps(a, b, 0x20);
}
PODIUM_INLINE Floats odd_segments(Floats a, Floats b) { return _mm256_permute2f128_ps(a, b, 0x31); }

// Replaces each byte with that entry of the table, which each segment holds a copy of.
PODIUM_INLINE Words look_up(Words table, Words indices) {
    return Words(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
}

// How often `add_products` may add to one sum before it is widened: the sums have 16 bits.
constexpr int steps_before_widening(int largest_weight) {
    return INT16_MAX / (2 * largest_weight * INT8_MAX);
}

// Adds the products of each lane's four unsigned weights and four signed inputs.
PODIUM_INLINE Ints add_products(Ints sums, Words weights, Words inputs) {
    const __m256i pairs = _mm256_maddubs_epi16(__m256i(weights), __m256i(inputs));
    return Ints(_mm256_add_epi16(__m256i(sums), pairs));
}

// Each lane has two sums, and a factor of 16 bits for each.
PODIUM_INLINE Ints widen(Ints sums, Words factors) {
    return Ints(_mm256_madd_epi16(__m256i(sums), __m256i(factors)));
}

// Stops the compiler from reordering a chain of sums, for which it has too few registers.
PODIUM_INLINE void keep_in_register(Ints& sums) { asm("" : "+x"(sums)); }

// Adds the products of each lane's two signed numbers of 16 bits.
PODIUM_INLINE Ints multiply_add(Words a, Words b, Ints sums) {
    // In place: the compiler would add into the product's register, and then move the sum back.
    asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(__m256i(a), __m256i(b))));
    return sums;
}

// One bit for each of 32 halves: whether it has the wanted bits.
PODIUM_INLINE uint32_t find_halves(const Half* halves, Half wanted) {
    const auto* vectors = reinterpret_cast<const __m256i*>(halves);
    const __m256i pattern = _mm256_set1_epi16(static_cast<int16_t>(wanted));
    const __m256i found =
        _mm256_packs_epi16(_mm256_cmpeq_epi16(_mm256_loadu_si256(vectors), pattern),
                           _mm256_cmpeq_epi16(_mm256_loadu_si256(vectors + 1), pattern));
    return _mm256_movemask_epi8(_mm256_permute4x64_epi64(found, 0xD8));
}

}  // namespace podium::avx2
