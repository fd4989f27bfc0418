// The running softmax. Scores are in base 2, with a key in each row and a query in each column.
#pragma once

#include "attention/key_tiles.h"
#include "simd/gemm.h"

namespace podium::PODIUM_ISA {

constexpr float kLog2E = 1.44269504F;
constexpr float kNoScore = -1e30F;  // finite, so that a difference of two is no NaN

// What a task's rows have gathered from the keys so far.
struct Partial {
    float* maxima;
    float* sums;          // of the weights
    FloatMatrix outputs;  // the weighted values, not yet divided by that
};

inline void apply_softcap(const FloatMatrix& scores, int num_keys, int width, float softcap) {
    for (int key = 0; key < num_keys; ++key) {
        for (int row = 0; row < width; row += kLanes) {
            const Floats score = scores.vector(key, row);
            const Floats decay = power_of_two(absolute(score) * (-2 / softcap));
            const Floats capped = softcap * kLog2E * (1 - decay) / (1 + decay);  // by way of tanh
            store(scores.at(key, row), score < 0 ? -capped : capped);
        }
    }
}

inline void apply_mask(const Attention& attention, const Task& task, const KeyTile& tile,
                       const FloatMatrix& scores) {
    for (int key = 0; key < tile.count; ++key) {
        const int column = tile.mask_columns[key];
        for (int token = 0; column != kNeedsNoMask && token < task.num_tokens; ++token) {
            const Half bias = attention.mask_row(task.slice, task.first_token + token)[column];
            for (int head = 0; bias != 0 && head < task.num_heads; ++head) {
                float& score = *scores.at(key, head * task.num_tokens + token);
                score = bias == kMaskedOut ? -INFINITY : score + ggml.half_to_float(bias) * kLog2E;
            }
        }
    }
}

inline void scale_row(float* row, int width, float factor) {
    for (int column = 0; column < width; column += kLanes) {
        store(row + column, load(row + column) * factor);
    }
}

// Turns the scores into weights, and rescales what came before them to the new maxima.
inline void update_softmax(const FloatMatrix scores, int num_keys, int num_rows, int value_size,
                           const Partial& partial) {
    for (int row = 0; row < num_rows; row += kLanes) {
        const Floats before = load(partial.maxima + row);
        Floats highest = before;
        for (int key = 0; key < num_keys; ++key) {
            highest = maximum(highest, scores.vector(key, row));
        }
        const Floats factors = power_of_two(before - highest);
        Floats sums = load(partial.sums + row) * factors;
        for (int key = 0; key < num_keys; ++key) {
            const Floats weights = power_of_two(scores.vector(key, row) - highest);
            store(scores.at(key) + row, weights);
            sums += weights;
        }
        store(partial.maxima + row, highest);
        store(partial.sums + row, sums);
        for (int lane = 0; lane < std::min(kLanes, num_rows - row); ++lane) {
            if (factors[lane] != 1) {
                scale_row(partial.outputs.at(row + lane), value_size, factors[lane]);
            }
        }
    }
}

// Merges one row of a task's splits, whose partials `partial_of` gives, and writes its result.
template <class PartialOf>
void finish_softmax(const Attention& attention, const Task& task, int row, int num_splits,
                    const PartialOf& partial_of) {
    const int head = task.head_of(row);
    // A sink is one more score, whose value is zero.
    const bool has_sink = attention.sinks != nullptr;
    const float sink = has_sink ? attention.sinks->row<float>(0)[head] * kLog2E : kNoScore;
    float highest = sink;
    for (int split = 0; split < num_splits; ++split) {
        highest = std::max(highest, partial_of(split).maxima[row]);
    }
    auto* output = attention.node.row<float>(head, task.token_of(row), task.slice);
    float sum = has_sink ? std::exp2(sink - highest) : 0;
    for (int split = 0; split < num_splits; ++split) {
        const Partial partial = partial_of(split);
        const float factor = std::exp2(partial.maxima[row] - highest);
        sum += factor * partial.sums[row];
        for (int column = 0; column < attention.value_size; column += kLanes) {
            const Floats so_far = split > 0 ? load(output + column) : Floats{};
            store(output + column, so_far + partial.outputs.vector(row, column) * factor);
        }
    }
    scale_row(output, attention.value_size, sum != 0 ? 1 / sum : 0);
}

}  // namespace podium::PODIUM_ISA
