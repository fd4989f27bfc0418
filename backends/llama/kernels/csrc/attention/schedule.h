// Cuts attention into tasks. A task's rows are its heads times its tokens, head by head.
#pragma once

#include "attention/visibility.h"

namespace podium::PODIUM_ISA {

constexpr int kMostWideRows = 96;
constexpr int kMostNarrowRows = 12;  // for each KV head
constexpr int kTasksPerThread = 2;
constexpr int kLeastWordsInSplit = 2;

struct Task {
    int slice;
    int first_token;
    int num_tokens;
    int first_head;
    int num_heads;
    // A wide task has many rows of one KV head. A narrow one has few rows for each, and is bound
    // by memory, so it takes many heads together and reads the cache in order.
    bool is_narrow;

    [[nodiscard]] int num_rows() const { return num_heads * num_tokens; }
    [[nodiscard]] int head_of(int row) const { return first_head + row / num_tokens; }
    [[nodiscard]] int token_of(int row) const { return first_token + row % num_tokens; }

    // The rows that only fill the last vector have none.
    [[nodiscard]] const float* query_of(const Attention& attention, int row) const {
        return row < num_rows() ? attention.queries.row<float>(token_of(row), head_of(row), slice)
                                : nullptr;
    }
};

struct Schedule {
    std::atomic<int> next;
    int num_tasks;
    int num_splits;  // with too few tasks for the threads, each is split by columns
};

inline int most_rows(const Attention& attention) {
    return round_up(std::max(kMostWideRows, kMostNarrowRows * attention.num_kv_heads), kLanes);
}

inline size_t most_tasks(const Attention& attention) {
    return static_cast<size_t>(attention.num_slices) * attention.num_tokens *
           attention.num_kv_heads * divide_up(attention.group_size, kMostWideRows);
}

// Many threads divide the heads as well, since splits by columns must be merged again.
inline int heads_in_narrow_task(const Attention& attention, int num_threads) {
    constexpr int kThreadsPerTask = 4;
    const int num_tokens = attention.num_tokens * attention.num_slices;
    const int num_parts = divide_up(num_threads, kThreadsPerTask * num_tokens);
    return divide_up(attention.num_kv_heads, num_parts) * attention.group_size;
}

inline Task* add_run(const Attention& attention, int num_threads, int slice, int first, int length,
                     Task* tasks) {
    const int group_size = attention.group_size;
    if (length * group_size <= kMostNarrowRows) {
        const int most = heads_in_narrow_task(attention, num_threads);
        for (int head = 0; head < attention.num_heads; head += most) {
            *tasks++ = {slice, first, length, head, std::min(most, attention.num_heads - head),
                        true};
        }
        return tasks;
    }
    for (int group = 0; group < attention.num_heads; group += group_size) {
        for (int head = 0; head < group_size; head += kMostWideRows) {
            const int num_heads = std::min(kMostWideRows, group_size - head);
            *tasks++ = {slice, first, length, group + head, num_heads, false};
        }
    }
    return tasks;
}

// One thread does it. The last tokens come first, because they see the most.
inline void plan(const Visibility& visibility, int num_threads, Task* tasks, Schedule& schedule) {
    const Attention& attention = visibility.attention;
    const int longest_run = std::max(1, kMostWideRows / attention.group_size);
    Task* end = tasks;
    for (int slice = 0; slice < attention.num_slices; ++slice) {
        int length = 1;
        for (int token = attention.num_tokens - 1; token >= 0; --token, ++length) {
            if (token == 0 || length == longest_run || !visibility.continues_run(slice, token)) {
                end = add_run(attention, num_threads, slice, token, length, end);
                length = 0;
            }
        }
    }
    schedule.next.store(0, std::memory_order_relaxed);
    schedule.num_tasks = static_cast<int>(end - tasks);
    const int wanted =
        num_threads > 1 ? divide_up(kTasksPerThread * num_threads, schedule.num_tasks) : 1;
    schedule.num_splits = std::max(1, std::min(wanted, visibility.num_words / kLeastWordsInSplit));
}

}  // namespace podium::PODIUM_ISA
