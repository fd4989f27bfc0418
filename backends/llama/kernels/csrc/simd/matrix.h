// A view of floats as a matrix.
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

    [[nodiscard]] PODIUM_INLINE Floats repeated(size_t row, size_t column) const {
        return broadcast(*at(row, column));
    }
};

}  // namespace podium::PODIUM_ISA
