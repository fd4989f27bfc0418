// Sorts a node's products by matrix, and hands the panels of those matrices to the threads.
#pragma once

#include "matmul/panel.h"

namespace podium::PODIUM_ISA {

struct MatmulSchedule {
    struct Progress {
        std::atomic<int> num_claimed;
        int num_used;
    };

    const Matmul& matmul;
    Scratch scratch;
    Progress* progress = scratch.take<Progress>(1);
    int* used = scratch.take<int>(matmul.num_matrices);        // the matrices that have products
    int* starts = scratch.take<int>(matmul.num_matrices + 2);  // of each matrix's products
    Product* products = scratch.take<Product>(matmul.num_products);
};

// A counting sort. One thread does it.
inline void sort_products(const MatmulSchedule& schedule) {
    const Matmul& matmul = schedule.matmul;
    std::fill_n(schedule.starts, matmul.num_matrices + 2, 0);
    matmul.for_each_product([&](const Product& product) {
        if (product.matrix >= 0) {
            ++schedule.starts[product.matrix + 2];
        }
    });
    int num_used = 0;
    for (int matrix = 0; matrix < matmul.num_matrices; ++matrix) {
        if (schedule.starts[matrix + 2] > 0) {
            schedule.used[num_used++] = matrix;
        }
        schedule.starts[matrix + 2] += schedule.starts[matrix + 1];
    }
    matmul.for_each_product([&](const Product& product) {
        if (product.matrix >= 0) {
            schedule.products[schedule.starts[product.matrix + 1]++] = product;
        } else {
            std::fill_n(product.output, matmul.num_rows, 0.0F);
        }
    });
    schedule.progress->num_claimed.store(0, std::memory_order_relaxed);
    schedule.progress->num_used = num_used;
}

// One thread's panels. Its first run is dealt to it. It then claims ever shorter runs of the rest,
// so that its reads are sequential and the threads still finish together.
class PanelQueue {
  public:
    PanelQueue(const MatmulSchedule& schedule, const Thread& thread, int dealt_percent)
        : schedule_(schedule),
          num_threads_(thread.count),
          panels_per_matrix_(divide_up(schedule.matmul.num_rows, kPanelRows)),
          num_panels_(panels_per_matrix_ * schedule.progress->num_used),
          num_dealt_(num_panels_ < kLeastToClaim * thread.count
                         ? num_panels_
                         : num_panels_ * dealt_percent / 100),
          next_(num_dealt_ * thread.index / thread.count),
          end_(num_dealt_ * (thread.index + 1) / thread.count) {}

    // It has no weights once the work is done.
    Panel next() {
        if (next_ == end_) {
            const int num_left = num_panels_ - std::max(end_, num_dealt_);
            const int length = std::max(1, num_left / (2 * num_threads_));
            next_ = num_dealt_ +
                    schedule_.progress->num_claimed.fetch_add(length, std::memory_order_relaxed);
            end_ = next_ + length;
        }
        return next_ < num_panels_ ? panel(next_++) : Panel{};
    }

  private:
    // Panels for each thread. Each claims one ahead, so with fewer, some threads would get none.
    static constexpr int kLeastToClaim = 4;

    [[nodiscard]] Panel panel(int index) const {
        const int matrix = schedule_.used[index / panels_per_matrix_];
        const int own_row = index % panels_per_matrix_ * kPanelRows;
        const int first_row = std::min(own_row, schedule_.matmul.num_rows - kPanelRows);
        const int* starts = &schedule_.starts[matrix];
        return {schedule_.matmul.weights.row<const uint8_t>(first_row, matrix), first_row,
                own_row - first_row, &schedule_.products[starts[0]], starts[1] - starts[0]};
    }

    const MatmulSchedule& schedule_;
    int num_threads_;
    int panels_per_matrix_;
    int num_panels_;
    int num_dealt_;
    int next_;
    int end_;
};

template <class Multiply>
void for_each_panel(PanelQueue queue, const Multiply& multiply) {
    for (Panel panel = queue.next(); panel.weights != nullptr;) {
        const Panel next = queue.next();
        panel.upcoming = next.weights != nullptr ? next.weights : panel.weights;
        multiply(panel);
        panel = next;
    }
}

// All threads call this with one schedule. What each wrote before is seen by all from then on.
template <class Multiply>
void share_panels(const MatmulSchedule& schedule, const Thread& thread, const Multiply& multiply) {
    constexpr int kDealtPercent = 60;  // the rest evens out cores of different speeds
    if (thread.index == 0) {
        sort_products(schedule);
    }
    ggml.barrier(thread.pool);
    for_each_panel(PanelQueue(schedule, thread, kDealtPercent), multiply);
}

// Each thread calls this with a schedule of its own, and never waits for another.
template <class Multiply>
void deal_panels(const MatmulSchedule& schedule, const Thread& thread, const Multiply& multiply) {
    sort_products(schedule);
    for_each_panel(PanelQueue(schedule, thread, 100), multiply);
}

}  // namespace podium::PODIUM_ISA
