// A panel is the unit of work: a few vectors of one matrix's rows, and all the products with them.
#pragma once

#include "matmul/formats.h"
#include "matmul/group_dot.h"

namespace podium::PODIUM_ISA {

constexpr int kPanelVectors = 2;
constexpr int kPanelRows = kPanelVectors * kLanes;
constexpr int kTokensPerUnpacking = 192;  // their sums stay in the first-level cache

using PanelSums = std::array<Floats, kPanelVectors>;

struct Panel {
    const uint8_t* weights = nullptr;
    int first_row = 0;
    int num_shared_rows = 0;  // the last panel of a matrix may overlap the one before it
    const Product* products = nullptr;
    int num_products = 0;
    const uint8_t* upcoming = nullptr;  // the next panel's weights, to prefetch from start to end

    template <class Format>
    [[nodiscard]] PODIUM_INLINE Blocks blocks(size_t row_bytes, int vector, int block) const {
        return {weights + vector * kLanes * row_bytes + block * Format::kBlockBytes, row_bytes};
    }

    PODIUM_INLINE void prefetch_output(int product) const {
        prefetch_range<sizeof(PanelSums), true>(products[product].output + first_row);
    }

    PODIUM_INLINE void write(int product, const PanelSums& sums) const {
        float* output = products[product].output + first_row;
        if (num_shared_rows == 0) {
            std::memcpy(output, &sums, sizeof sums);
            return;
        }
        for (int row = num_shared_rows; row < kPanelRows; ++row) {
            output[row] = sums[row / kLanes][row % kLanes];
        }
    }
};

}  // namespace podium::PODIUM_ISA
