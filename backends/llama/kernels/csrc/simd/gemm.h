// A small product of floats, C += A B, for data that is already in the cache.
#pragma once

#include "simd/vectors.h"

namespace podium::PODIUM_ISA {

struct FloatMatrix {
    float* data;
    size_t row_stride;
    size_t column_stride = 1;

    [[nodiscard]] PODIUM_INLINE float* at(size_t row, size_t column = 0) const {
        return data + row * row_stride + column * column_stride;
    }

    [[nodiscard]] PODIUM_INLINE FloatMatrix from(size_t row, size_t column = 0) const {
        return {at(row, column), row_stride, column_stride};
    }

    [[nodiscard]] PODIUM_INLINE FloatMatrix transposed() const {
        return {data, column_stride, row_stride};
    }

    [[nodiscard]] PODIUM_INLINE Floats vector(size_t row, size_t column) const {
        return load(data + row * row_stride + column);
    }
};

constexpr int kGemmRows = 6;

template <bool kAdds, int kRows, int kVectors, class MatrixB>
PODIUM_INLINE void gemm_block(const FloatMatrix& a, const MatrixB& b, const FloatMatrix& c,
                              int depth, int column) {
    constexpr int kLonger = std::max(kRows, kVectors);
    constexpr int kShorter = std::min(kRows, kVectors);
    std::array<std::array<Floats, kVectors>, kRows> sums;
    PODIUM_UNROLL
    for (int r = 0; r < kRows; ++r) {
        PODIUM_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = kAdds ? c.vector(r, column + v * kLanes) : Floats{};
        }
    }
    for (int k = 0; k < depth; ++k) {
        // The shorter side is the inner loop, since its operands stay in registers.
        PODIUM_UNROLL
        for (int outer = 0; outer < kLonger; ++outer) {
            PODIUM_UNROLL
            for (int inner = 0; inner < kShorter; ++inner) {
                const int r = kRows > kVectors ? outer : inner;
                const int v = kRows > kVectors ? inner : outer;
                const Floats from_b = b.vector(k, column + v * kLanes);
                sums[r][v] = multiply_add(broadcast(*a.at(r, k)), from_b, sums[r][v]);
            }
        }
    }
    PODIUM_UNROLL
    for (int r = 0; r < kRows; ++r) {
        PODIUM_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            store(c.at(r) + column + v * kLanes, sums[r][v]);
        }
    }
}

template <bool kAdds, int kRows, int kVectors = 8, class MatrixB>
void gemm_rows(FloatMatrix a, MatrixB b, FloatMatrix c, int depth, int width, int column = 0) {
    if constexpr (kRows * kVectors <= kAccumulators) {
        for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
            gemm_block<kAdds, kRows, kVectors>(a, b, c, depth, column);
        }
    }
    if constexpr (kVectors > 1) {
        if (column < width) {
            gemm_rows<kAdds, kRows, kVectors / 2>(a, b, c, depth, width, column);
        }
    }
}

// Without kAdds, C is overwritten. The width is a multiple of kLanes, and only A may be transposed.
template <bool kAdds, class MatrixB>
void gemm(FloatMatrix a, MatrixB b, FloatMatrix c, int height, int depth, int width) {
    for (int row = 0; row < height; row += kGemmRows) {
        with_constant<kGemmRows>(height - row, [&](auto count) {
            gemm_rows<kAdds, count>(a.from(row), b, c.from(row), depth, width);
        });
    }
}

}  // namespace podium::PODIUM_ISA
