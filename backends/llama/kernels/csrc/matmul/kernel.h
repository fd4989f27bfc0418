// The kernel for products with quantised weights, those of experts included.
#pragma once

#include "matmul/direct.h"
#include "matmul/schedule.h"
#include "matmul/tiled.h"

namespace podium::PODIUM_ISA {

template <class Format>
class MatmulKernel final : public Kernel {
  public:
    bool work_size(int num_threads, const Tensor* node, size_t& scratch_bytes) override {
        const Matmul matmul{*node};
        scratch_bytes = needed_bytes(matmul) * (is_brief(matmul, num_threads) ? num_threads : 1);
        return true;
    }

    bool compute_forward(Thread* thread, Tensor* node) override {
        const Matmul matmul{*node};
        const bool works_alone = is_brief(matmul, thread->count);
        const size_t own_start = works_alone ? thread->index * needed_bytes(matmul) : 0;
        MatmulSchedule schedule{matmul, Scratch(static_cast<char*>(thread->scratch) + own_start)};
        ActivationTile<Format>* activations = take_activations(schedule);
        const auto multiply = [&](const Panel& panel) {
            if (panel.num_products > kMostDirectTokens) {
                multiply_in_tiles(matmul, activations, panel);
                return;
            }
            with_constant<kMostDirectTokens>(panel.num_products, [&](auto count) {
                multiply_directly<Format, count>(matmul, activations, panel);
            });
        };
        if (works_alone) {
            quantize_share(matmul, activations, 0, 1);
            deal_panels(schedule, *thread, multiply);
        } else {
            quantize_share(matmul, activations, thread->index, thread->count);
            share_panels(schedule, *thread, multiply);
        }
        return true;
    }

    static Kernel* if_it_serves(const Tensor& node) {
        static MatmulKernel kernel;
        return node.src[0]->nb[0] == Format::kBlockBytes ? &kernel : nullptr;
    }

  private:
    // For so little work, it is faster for each thread to quantise all inputs than to wait.
    static bool is_brief(const Matmul& matmul, int num_threads) {
        constexpr size_t kMostBytesPerThread = 1 << 19;
        return matmul.node.op == Op::kMulMat && matmul.num_inputs <= kMostDirectTokens &&
               matmul.weights.nb[3] <= kMostBytesPerThread * num_threads;
    }

    static size_t needed_bytes(const Matmul& matmul) {
        MatmulSchedule schedule{matmul, Scratch()};
        take_activations(schedule);
        return schedule.scratch.needed_bytes();
    }

    // The first tile of every input, then the second tile of every input, and so on.
    static ActivationTile<Format>* take_activations(MatmulSchedule& schedule) {
        const size_t num_tiles = divide_up(schedule.matmul.depth, kTileDepth);
        return schedule.scratch.take<ActivationTile<Format>>(num_tiles *
                                                             schedule.matmul.num_inputs);
    }

    static void quantize_share(const Matmul& matmul, ActivationTile<Format>* activations, int share,
                               int num_shares) {
        const int num_tiles = divide_up(matmul.depth, kTileDepth);
        const int64_t total = int64_t{num_tiles} * matmul.num_inputs;
        const int64_t end = total * (share + 1) / num_shares;
        for (int64_t index = total * share / num_shares; index < end; ++index) {
            const int64_t input = index / num_tiles;
            const int tile = static_cast<int>(index % num_tiles);
            ActivationTile<Format>* target = &activations[tile * matmul.num_inputs + input];
            prefetch_range<sizeof *target, true>(target + 1);  // other cores still hold its lines
            target->quantize(matmul.inputs.nth_row<const float>(input) + tile * kTileDepth,
                             std::min(kTileDepth, matmul.depth - tile * kTileDepth));
        }
    }
};

}  // namespace podium::PODIUM_ISA
