// The dot product of one group of weights, in kLanes rows, with one token's inputs.
#pragma once

#include "matmul/activations.h"

namespace podium::PODIUM_ISA {

// Groups count from the start of the inputs' tile.
template <class Format>
class GroupDot {
  public:
    using Inputs = ActivationTile<Format>;

    // The steps must come in order.
    PODIUM_INLINE void add(Words quants, const Inputs& inputs, size_t group, int step) {
        const size_t at = group * Format::kGroupSize + 4 * step;
        narrow_ = add_products(narrow_, quants, broadcast_four(&inputs.quants[at]));
        keep_in_register(narrow_);
        if constexpr (Inputs::kHasFactors) {
            add_widened(broadcast_four(&inputs.factors[at]));
        } else if ((step + 1) % Format::kNarrowSteps == 0 || step + 1 == Format::kSteps) {
            add_widened(Words{} + 0x00010001);
        }
    }

    [[nodiscard]] PODIUM_INLINE Floats added_to(Floats sum, Floats scale, Floats offset,
                                                const Inputs& inputs, size_t group) const {
        const float input_scale = inputs.scales[group / (kScaleGroup / Format::kGroupSize)];
        sum = multiply_add(offset, broadcast(inputs.sums[group]), sum);
        return multiply_add(to_floats(wide_), scale * input_scale, sum);
    }

  private:
    PODIUM_INLINE void add_widened(Words factors) {
        wide_ += widen(narrow_, factors);
        keep_in_register(wide_);
        narrow_ = Ints{};
    }

    Ints narrow_{};
    Ints wide_{};
};

}  // namespace podium::PODIUM_ISA
