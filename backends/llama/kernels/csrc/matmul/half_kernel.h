// The kernel for a batch of products with F16 weights, which it works out in fixed point.
#pragma once

#include "matmul/schedule.h"
#include "simd/gemm.h"

namespace podium::PODIUM_ISA {

class HalfMatmulKernel final : public Kernel {
  public:
    bool work_size(int /*num_threads*/, const Tensor* node, size_t& scratch_bytes) override {
        const Matmul matmul{*node};
        MatmulSchedule schedule{matmul, Scratch()};
        take_inputs(schedule);
        scratch_bytes = schedule.scratch.needed_bytes();
        return true;
    }

    bool compute_forward(Thread* thread, Tensor* node) override {
        const Matmul matmul{*node};
        MatmulSchedule schedule{matmul, Scratch(thread->scratch)};
        const FixedMatrix inputs = take_inputs(schedule);
        round_share(matmul, inputs, *thread);
        share_panels(schedule, *thread,
                     [&](const Panel& panel) { multiply(matmul, inputs, panel); });
        return true;
    }

    static Kernel* if_it_serves(const Tensor& node) {
        static HalfMatmulKernel kernel;
        const Matmul matmul{node};
        const bool is_served = node.op == Op::kMulMat && matmul.weights.nb[0] == sizeof(Half) &&
                               matmul.depth % kLanes == 0 && matmul.num_products >= kLeastTokens &&
                               matmul.num_products == node.ne[1];
        return is_served ? &kernel : nullptr;
    }

    static constexpr int kBlockSize = 8;
    static constexpr int kBlockBytes = kBlockSize * sizeof(Half);

  private:
    static constexpr int kLeastTokens = 16;  // fewer would not repay the unpacking
    static constexpr int kDepth = 192;

    // The first kDepth of every input, then the second kDepth of every input, and so on.
    static FixedMatrix take_inputs(MatmulSchedule& schedule) {
        const size_t num_tiles = divide_up(schedule.matmul.depth, kDepth);
        const size_t num_rows = num_tiles * schedule.matmul.num_inputs;
        return {{schedule.scratch.take<float>(num_rows * kDepth / 2), kDepth / 2},
                schedule.scratch.take<float>(num_rows)};
    }

    static void round_share(const Matmul& matmul, const FixedMatrix& target, const Thread& thread) {
        const FloatMatrix inputs{matmul.inputs.row<float>(0), matmul.inputs.nb[1] / sizeof(float)};
        const int first = matmul.num_inputs * thread.index / thread.count;
        const int end = matmul.num_inputs * (thread.index + 1) / thread.count;
        for (int start = 0; start < matmul.depth; start += kDepth) {
            round_rows(inputs.from(first, start), end - first,
                       std::min(kDepth, matmul.depth - start),
                       target.from(start / kDepth * matmul.num_inputs + first));
        }
    }

    static void multiply(const Matmul& matmul, const FixedMatrix& inputs, const Panel& panel) {
        constexpr int kMostTokens = 512;
        alignas(kCacheLine) std::array<float, kDepth * kPanelRows> tile;
        alignas(kCacheLine) std::array<float, kPanelRows> steps;
        std::array<PanelSums, kMostTokens> sums;
        const FixedMatrix weights{{tile.data(), kPanelRows}, steps.data()};
        const FloatMatrix outputs{reinterpret_cast<float*>(sums.data()), kPanelRows};
        for (int first = 0; first < panel.num_products; first += kMostTokens) {
            const int num_tokens = std::min(kMostTokens, panel.num_products - first);
            std::fill_n(sums.begin(), num_tokens, PanelSums{});
            for (int start = 0; start < matmul.depth; start += kDepth) {
                const int depth = std::min(kDepth, matmul.depth - start);
                unpack(panel, matmul.weights.nb[1], start, depth, weights.pairs);
                round_columns(weights.pairs, depth, kPanelRows, weights);
                gemm<true>(inputs.from(start / kDepth * matmul.num_inputs + first), weights,
                           outputs, num_tokens, depth, kPanelRows);
            }
            for (int t = 0; t < num_tokens; ++t) {
                panel.write(first + t, sums[t]);
            }
        }
    }

    static void unpack(const Panel panel, size_t row_bytes, int start, int depth,
                       FloatMatrix tile) {
        for (int v = 0; v < kPanelVectors; ++v) {
            for (int k = 0; k < depth; k += kBlockSize) {
                prefetch_range<kLanes * kBlockBytes>(
                    panel.upcoming +
                    ((start + k) * kPanelRows + v * kLanes * kBlockSize) * sizeof(Half));
                const auto pairs =
                    panel.blocks<HalfMatmulKernel>(row_bytes, v, (start + k) / kBlockSize).read(0);
                PODIUM_UNROLL
                for (int i = 0; i < kBlockSize; ++i) {
                    store(tile.at(k + i) + v * kLanes, from_halves(pairs[i / 2] >> 16 * (i % 2)));
                }
            }
        }
    }
};

}  // namespace podium::PODIUM_ISA
