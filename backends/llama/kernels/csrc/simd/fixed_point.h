// Matrices of 16-bit integers, which multiply twice as fast as floats.
//
// Each row (or column) is scaled to a length of 2^15. Then no dot product of two can overflow, and
// the rounding error is about that of F16.
#pragma once

#include "simd/matrix.h"

namespace podium::PODIUM_ISA {

// One side of a product. An element holds two neighbours along the depth, in the bits of a float.
struct FixedMatrix {
    FloatMatrix pairs;
    float* steps;  // what 1 stands for, in each row of the first side or column of the second

    [[nodiscard]] PODIUM_INLINE FixedMatrix from(size_t row) const {
        return {pairs.from(row), steps + row};
    }

    [[nodiscard]] PODIUM_INLINE FixedMatrix transposed() const {
        return {pairs.transposed(), steps};
    }

    [[nodiscard]] PODIUM_INLINE Words vector(size_t row, size_t column) const {
        return Words(pairs.vector(row, column));
    }

    [[nodiscard]] PODIUM_INLINE Words repeated(size_t row, size_t column) const {
        return Words(pairs.repeated(row, column));
    }
};

constexpr float kLeastSquares = 1e-30F;  // a sum that starts here meets no denormals

PODIUM_INLINE Floats step_for(Floats squares) { return square_root(squares) * (1.0F / 32760); }

// Adding 1.5 * 2^23 leaves the rounded number in the low bits.
PODIUM_INLINE Words round_to_shorts(Floats values, Floats inverse_step) {
    return Words(multiply_add(values, inverse_step, broadcast(0x1.8p23F)));
}

// The target may be the source. The width is a multiple of kLanes.
template <class Matrix>
void round_columns(const Matrix source, int depth, int width, const FixedMatrix target) {
    for (int column = 0; column < width; column += kLanes) {
        const Floats last = depth % 2 != 0 ? source.vector(depth - 1, column) : Floats{};
        Floats even = multiply_add(last, last, broadcast(kLeastSquares));
        Floats odd = broadcast(kLeastSquares);
        for (int k = 0; k + 1 < depth; k += 2) {
            even = multiply_add(source.vector(k, column), source.vector(k, column), even);
            odd = multiply_add(source.vector(k + 1, column), source.vector(k + 1, column), odd);
        }
        const Floats step = step_for(even + odd);
        const Floats inverse = 1 / step;
        store(target.steps + column, step);
        const auto write = [&](int k, Floats low, Floats high) {
            const Words pair =
                join_shorts(round_to_shorts(low, inverse), round_to_shorts(high, inverse));
            store(target.pairs.at(k / 2) + column, Floats(pair));
        };
        for (int k = 0; k + 1 < depth; k += 2) {
            write(k, source.vector(k, column), source.vector(k + 1, column));
        }
        if (depth % 2 != 0) {
            write(depth - 1, last, Floats{});
        }
    }
}

// The depth is a multiple of kLanes.
template <class Matrix>
void round_rows(const Matrix source, int height, int depth, const FixedMatrix target) {
    for (int first = 0; first < height; first += kLanes) {
        const int count = std::min(kLanes, height - first);
        std::array<Floats, kLanes> squares;
        PODIUM_UNROLL
        for (Floats& sum : squares) {
            sum = broadcast(kLeastSquares);
        }
        for (int k = 0; k < depth; k += kLanes) {
            PODIUM_UNROLL
            for (int r = 0; r < kLanes; ++r) {
                const Floats values = source.vector(first + std::min(r, count - 1), k);
                squares[r] = multiply_add(values, values, squares[r]);
            }
        }
        const Floats steps = step_for(reduce_each<Sum>(squares.data()));
        const Floats inverses = 1 / steps;
        for (int r = 0; r < count; ++r) {
            target.steps[first + r] = steps[r];
            const Floats inverse = broadcast(inverses[r]);
            for (int k = 0; k < depth; k += kLanes) {
                store_shorts(target.pairs.at(first + r) + k / 2,
                             round_to_ints(source.vector(first + r, k) * inverse));
            }
        }
    }
}

}  // namespace podium::PODIUM_ISA
