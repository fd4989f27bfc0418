// The kernel for flash attention over a cache of halves.
#pragma once

#include "attention/narrow.h"
#include "attention/wide.h"

namespace podium::PODIUM_ISA {

struct AttentionWorkspace {
    const Attention& attention;
    int num_threads;
    Scratch scratch;
    size_t rows = most_rows(attention);
    int num_words = divide_up(attention.num_columns, kWordColumns);
    size_t query_floats = rows * attention.key_size;
    size_t tile_floats =
        std::max<size_t>(kTileKeys * std::max(attention.key_size, attention.value_size),
                         kKeysInRegisters * rows * kLanes);
    size_t thread_floats = query_floats + tile_floats + kTileKeys * rows;
    size_t partial_floats = rows * (2 + attention.value_size);

    Schedule* schedule = scratch.take<Schedule>(1);
    Task* tasks = scratch.take<Task>(most_tasks(attention));
    Visibility visibility{attention, num_words,
                          scratch.take<MaskWord>(static_cast<size_t>(num_words) *
                                                 attention.num_tokens * attention.num_slices)};
    float* thread_memory = scratch.take<float>(thread_floats * num_threads);
    // There is one for each thread, or for each split of each task.
    float* partials = scratch.take<float>(partial_floats * 2 * kTasksPerThread * num_threads);

    [[nodiscard]] Partial partial(int index) const {
        float* memory = partials + index * partial_floats;
        return {
            memory, memory + rows, {memory + 2 * rows, static_cast<size_t>(attention.value_size)}};
    }
};

template <class Products>
void attend(const AttentionWorkspace& work, const Task& task, KeyTiles key_tiles, int thread,
            const Partial& partial) {
    const Attention& attention = work.attention;
    float* memory = work.thread_memory + thread * work.thread_floats;
    Products products{attention, task, memory, memory + work.query_floats};
    const FloatMatrix scores{products.tile_memory + work.tile_floats,
                             static_cast<size_t>(products.width)};

    products.read_queries(attention.scale * kLog2E);
    std::fill_n(partial.maxima, products.width, kNoScore);
    std::fill_n(partial.sums, products.width, 0.0F);
    std::fill_n(partial.outputs.data, task.num_rows() * attention.value_size, 0.0F);

    std::array<KeyTile, 2> tiles;
    key_tiles.read(tiles[0]);
    for (int current = 0; tiles[current].count > 0; current ^= 1) {
        const KeyTile& tile = tiles[current];
        KeyTile& next = tiles[current ^ 1];
        key_tiles.read(next);
        products.score(tile, scores);
        if (attention.softcap != 0) {
            apply_softcap(scores, tile.count, products.width, attention.softcap);
        }
        apply_mask(attention, task, tile, scores);
        update_softmax(scores, tile.count, task.num_rows(), attention.value_size, partial);
        products.add_values(tile, next, scores, partial.outputs);
    }
}

class AttentionKernel final : public Kernel {
  public:
    bool work_size(int num_threads, const Tensor* node, size_t& scratch_bytes) override {
        const Attention attention{*node};
        scratch_bytes =
            AttentionWorkspace{attention, num_threads, Scratch()}.scratch.needed_bytes();
        return true;
    }

    bool compute_forward(Thread* thread, Tensor* node) override {
        const Attention attention{*node};
        const AttentionWorkspace work{attention, thread->count, Scratch(thread->scratch)};
        const int num_tokens = attention.num_tokens;
        for (int n = thread->index; n < num_tokens * attention.num_slices; n += thread->count) {
            work.visibility.read_mask(n / num_tokens, n % num_tokens);
        }
        ggml.barrier(thread->pool);
        if (thread->index == 0) {
            plan(work.visibility, thread->count, work.tasks, *work.schedule);
        }
        ggml.barrier(thread->pool);
        run_tasks(work, *thread);
        return true;
    }

  private:
    static void run_tasks(const AttentionWorkspace& work, const Thread& thread) {
        const int num_tasks = work.schedule->num_tasks;
        const int num_splits = work.schedule->num_splits;
        for (int n = work.schedule->next++; n < num_tasks * num_splits; n = work.schedule->next++) {
            const Task& task = work.tasks[n / num_splits];
            const KeyTiles key_tiles(work.visibility, task, n % num_splits, num_splits);
            const Partial partial = work.partial(num_splits > 1 ? n : thread.index);
            const auto run = task.is_narrow ? attend<NarrowProducts> : attend<WideProducts>;
            run(work, task, key_tiles, thread.index, partial);
            for (int row = 0; num_splits == 1 && row < task.num_rows(); ++row) {
                finish_softmax(work.attention, task, row, 1,
                               [&](int /*split*/) { return partial; });
            }
        }
        if (num_splits > 1) {
            ggml.barrier(thread.pool);
            merge_splits(work, thread);
        }
    }

    // The threads take the rows of all tasks in turn.
    static void merge_splits(const AttentionWorkspace& work, const Thread& thread) {
        const int num_splits = work.schedule->num_splits;
        int row = thread.index;
        for (int n = 0; n < work.schedule->num_tasks; ++n) {
            const Task& task = work.tasks[n];
            for (; row < task.num_rows(); row += thread.count) {
                finish_softmax(work.attention, task, row, num_splits,
                               [&](int split) { return work.partial(n * num_splits + split); });
            }
            row -= task.num_rows();
        }
    }
};

inline Kernel* attention_kernel(const Tensor& node) {
    static AttentionKernel kernel;
    const Attention attention{node};
    const bool is_served = attention.queries.has_rows_of(Type::kF32, sizeof(float)) &&
                           attention.keys.has_rows_of(Type::kF16, sizeof(Half)) &&
                           attention.values.has_rows_of(Type::kF16, sizeof(Half)) &&
                           attention.key_size % kLanes == 0 && attention.value_size % kLanes == 0 &&
                           attention.values.ne[2] == attention.num_kv_heads &&
                           attention.max_bias == 0 && attention.softcap >= 0 &&
                           (attention.mask == nullptr || attention.mask->ne[2] == 1);
    return is_served ? &kernel : nullptr;
}

}  // namespace podium::PODIUM_ISA
