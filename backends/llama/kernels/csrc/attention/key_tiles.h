// Walks over the cells that any token of a task can see, a tile at a time.
#pragma once

#include "attention/schedule.h"

namespace podium::PODIUM_ISA {

constexpr int kTileKeys = 48;
constexpr int kNeedsNoMask = -1;
constexpr int kHalvesInLine = kCacheLine / sizeof(Half);

struct KeyTile {
    int count = 0;
    std::array<const Half*, kTileKeys> keys;  // of the task's first KV head
    std::array<const Half*, kTileKeys> values;
    std::array<int, kTileKeys> mask_columns;
};

class KeyTiles {
  public:
    KeyTiles(const Visibility& visibility, const Task& task, int split, int num_splits)
        : visibility_(visibility), task_(task), end_(visibility.num_words) {
        // The splits share the part that is seen: the rest of a window or a cache may be long.
        while (word_ < end_ && merged(word_).visible == 0) {
            ++word_;
        }
        while (word_ < end_ && merged(end_ - 1).visible == 0) {
            --end_;
        }
        const int length = end_ - word_;
        end_ = word_ + length * (split + 1) / num_splits;
        word_ += length * split / num_splits;
    }

    // The tile is empty at the end.
    void read(KeyTile& tile) {
        const Attention& attention = visibility_.attention;
        const int kv_head = task_.first_head / attention.group_size;
        tile.count = 0;
        while (tile.count < kTileKeys && (left_.visible != 0 || word_ < end_)) {
            if (left_.visible == 0) {
                left_ = merged(word_++);
                continue;
            }
            const int bit = __builtin_ctz(left_.visible);
            left_.visible &= left_.visible - 1;
            const int column = (word_ - 1) * kWordColumns + bit;
            if (const int cell = attention.cell(task_.slice, column); cell >= 0) {
                const int n = tile.count++;
                tile.keys[n] = attention.cached(attention.keys, task_.slice, cell, kv_head);
                tile.values[n] = attention.cached(attention.values, task_.slice, cell, kv_head);
                tile.mask_columns[n] = (left_.unbiased >> bit & 1) != 0 ? kNeedsNoMask : column;
            }
        }
    }

  private:
    [[nodiscard]] MaskWord merged(int word) const {
        MaskWord all{0, UINT32_MAX};
        for (int token = 0; token < task_.num_tokens; ++token) {
            const MaskWord& own = visibility_.of(task_.slice, task_.first_token + token)[word];
            all = {all.visible | own.visible, all.unbiased & own.unbiased};
        }
        return all;
    }

    const Visibility& visibility_;
    const Task& task_;
    int word_ = 0;
    int end_;
    MaskWord left_{};
};

}  // namespace podium::PODIUM_ISA
