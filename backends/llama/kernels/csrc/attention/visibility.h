// The mask as bits, by which the masked parts of a shared cache are skipped.
#pragma once

#include "simd/vectors.h"

namespace podium::PODIUM_ISA {

constexpr int kWordColumns = 32;

struct MaskWord {
    uint32_t visible;
    uint32_t unbiased;  // visible, and the mask adds nothing to the score
};

struct Visibility {
    const Attention& attention;
    int num_words;
    MaskWord* words;

    [[nodiscard]] MaskWord* of(int slice, int token) const {
        return words + static_cast<size_t>(slice * attention.num_tokens + token) * num_words;
    }

    void read_mask(int slice, int token) const {
        const Half* mask = attention.mask != nullptr ? attention.mask_row(slice, token) : nullptr;
        MaskWord* row = of(slice, token);
        for (int word = 0; word < num_words; ++word) {
            const int first = word * kWordColumns;
            const int count = std::min(kWordColumns, attention.num_columns - first);
            if (mask != nullptr && count == kWordColumns) {
                row[word] = {~find_halves(mask + first, kMaskedOut), find_halves(mask + first, 0)};
                continue;
            }
            row[word] = {};
            for (int bit = 0; bit < count; ++bit) {
                const Half bias = mask != nullptr ? mask[first + bit] : 0;
                row[word].visible |= uint32_t{bias != kMaskedOut} << bit;
                row[word].unbiased |= uint32_t{bias == 0} << bit;
            }
        }
    }

    // Whether a token sees so nearly what the one before it sees that they should share the work.
    // That holds within a prompt, and for sequences with a long common prefix.
    [[nodiscard]] bool continues_run(int slice, int token) const {
        const MaskWord* own = of(slice, token);
        const MaskWord* before = of(slice, token - 1);
        int num_visible = 0;
        int num_different = 0;
        for (int word = 0; word < num_words; ++word) {
            num_visible += __builtin_popcount(own[word].visible);
            num_different += __builtin_popcount(own[word].visible ^ before[word].visible);
        }
        return num_different <= 2 + num_visible / 16;
    }
};

}  // namespace podium::PODIUM_ISA
