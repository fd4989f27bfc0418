// A small product, C += A B, of floats or in fixed point, for data that is already in the cache.
#pragma once

#include "simd/fixed_point.h"

namespace podium::PODIUM_ISA {

constexpr int kGemmRows = 6;

template <bool kAdds, int kRows, int kVectors, class MatrixA, class MatrixB>
PODIUM_INLINE void gemm_block(const MatrixA& a, const MatrixB& b, const FloatMatrix& c, int depth,
                              int column) {
    constexpr int kLonger = std::max(kRows, kVectors);
    constexpr int kShorter = std::min(kRows, kVectors);
    constexpr bool kIsFixed = std::is_same_v<MatrixA, FixedMatrix>;
    using Sums = std::conditional_t<kIsFixed, Ints, Floats>;
    std::array<std::array<Sums, kVectors>, kRows> sums;
    PODIUM_UNROLL
    for (int r = 0; r < kRows; ++r) {
        PODIUM_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = Sums{};
        }
    }
    for (int k = 0; k < (kIsFixed ? divide_up(depth, 2) : depth); ++k) {
        // The shorter side is the inner loop, since its operands stay in registers.
        PODIUM_UNROLL
        for (int outer = 0; outer < kLonger; ++outer) {
            PODIUM_UNROLL
            for (int inner = 0; inner < kShorter; ++inner) {
                const int r = kRows > kVectors ? outer : inner;
                const int v = kRows > kVectors ? inner : outer;
                const auto from_b = b.vector(k, column + v * kLanes);
                sums[r][v] = multiply_add(a.repeated(r, k), from_b, sums[r][v]);
            }
        }
    }
    PODIUM_UNROLL
    for (int r = 0; r < kRows; ++r) {
        PODIUM_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const int at = column + v * kLanes;
            const Floats before = kAdds ? c.vector(r, at) : Floats{};
            if constexpr (kIsFixed) {
                const Floats steps = load(b.steps + at) * a.steps[r];
                store(c.at(r) + at, multiply_add(to_floats(sums[r][v]), steps, before));
            } else {
                store(c.at(r) + at, before + sums[r][v]);
            }
        }
    }
}

template <bool kAdds, int kRows, int kVectors = 8, class MatrixA, class MatrixB>
void gemm_rows(MatrixA a, MatrixB b, FloatMatrix c, int depth, int width, int column = 0) {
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
template <bool kAdds, class MatrixA, class MatrixB>
void gemm(MatrixA a, MatrixB b, FloatMatrix c, int height, int depth, int width) {
    for (int row = 0; row < height; row += kGemmRows) {
        with_constant<kGemmRows>(height - row, [&](auto count) {
            gemm_rows<kAdds, count>(a.from(row), b, c.from(row), depth, width);
        });
    }
}

}  // namespace podium::PODIUM_ISA
