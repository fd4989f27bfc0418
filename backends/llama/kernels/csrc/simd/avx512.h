// The vector type for AVX-512 with VNNI. `avx2.h` says what each function does.
#pragma once

namespace podium::avx512 {

constexpr int kLanes = 16;
constexpr int kAccumulators = 24;
constexpr bool kHasVnni = true;

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Words = uint32_t __attribute__((vector_size(64)));
using Pairs = uint64_t __attribute__((vector_size(64)));

PODIUM_INLINE Floats broadcast(float value) { return _mm512_set1_ps(value); }
PODIUM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
PODIUM_INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
PODIUM_INLINE Floats square_root(Floats values) { return _mm512_sqrt_ps(values); }
PODIUM_INLINE Ints round_to_ints(Floats values) { return Ints(_mm512_cvtps_epi32(values)); }

PODIUM_INLINE Floats load(const Half* halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(halves)));
}

PODIUM_INLINE Floats from_halves(Words words) {
    using Halves = Half __attribute__((vector_size(32)));
    return _mm512_cvtph_ps(__m256i(__builtin_convertvector(words, Halves)));
}

PODIUM_INLINE Floats from_halves(const std::array<uint64_t, 4>& packed) {
    return _mm512_cvtph_ps(
        _mm256_set_epi64x(static_cast<int64_t>(packed[3]), static_cast<int64_t>(packed[2]),
                          static_cast<int64_t>(packed[1]), static_cast<int64_t>(packed[0])));
}

PODIUM_INLINE void store_shorts(void* shorts, Ints values) {
    _mm256_storeu_si256(static_cast<__m256i*>(shorts), _mm512_cvtsepi32_epi16(__m512i(values)));
}

PODIUM_INLINE Words join_shorts(Words low, Words high) { return (low & 0xFFFF) | high << 16; }

PODIUM_INLINE void store_bytes(int8_t* bytes, Ints values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes), _mm512_cvtsepi32_epi8(__m512i(values)));
}

PODIUM_INLINE __m128i load_segment(const uint8_t* bytes) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
}

PODIUM_INLINE Words load_segments(const uint8_t* first, size_t step) {
    __m512i segments = _mm512_broadcast_i32x4(load_segment(first));
    segments = _mm512_mask_broadcast_i32x4(segments, 0x00F0, load_segment(first + step));
    segments = _mm512_mask_broadcast_i32x4(segments, 0x0F00, load_segment(first + 2 * step));
    return Words(_mm512_mask_broadcast_i32x4(segments, 0xF000, load_segment(first + 3 * step)));
}

PODIUM_INLINE Floats even_lanes(Floats a, Floats b) { return _mm512_shuffle_ps(a, b, 0x88); }
PODIUM_INLINE Floats odd_lanes(Floats a, Floats b) { return _mm512_shuffle_ps(a, b, 0xDD); }
PODIUM_INLINE Floats even_segments(Floats a, Floats b) { return _mm512_shuffle_f32x4(a, b, 0x88); }
PODIUM_INLINE Floats odd_segments(Floats a, Floats b) { return _mm512_shuffle_f32x4(a, b, 0xDD); }

PODIUM_INLINE Words look_up(Words table, Words indices) {
    return Words(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
}

constexpr int steps_before_widening(int /*largest_weight*/) { return INT16_MAX; }

PODIUM_INLINE Ints add_products(Ints sums, Words weights, Words inputs) {
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(inputs)));
}

PODIUM_INLINE Ints widen(Ints sums, Words /*factors*/) { return sums; }
PODIUM_INLINE void keep_in_register(Ints& /*sums*/) {}

PODIUM_INLINE Ints multiply_add(Words a, Words b, Ints sums) {
    return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}

PODIUM_INLINE uint32_t find_halves(const Half* halves, Half wanted) {
    const __m512i pattern = _mm512_set1_epi16(static_cast<int16_t>(wanted));
    return _mm512_cmpeq_epu16_mask(_mm512_loadu_si512(halves), pattern);
}

}  // namespace podium::avx512
