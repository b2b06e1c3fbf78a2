/* The copy engine. Copies end in any order. */
#include <cstring>

#include "tests/model/sm100/machine.h"

namespace fp4_model::sm100
{

namespace
{

constexpr int PIECE = 16, LINE = 128, MOST_BOX_ROWS = 256;

int any_copy_queue()
{
    return TENSOR_QUEUE + 1 + int(random_bits() % (QUEUES - 1));
}

const uint8_t *global(const void *from, size_t bytes)
{
    if (!is_device_memory(from, bytes)) fault("out of range: a copy of %zu bytes", bytes);
    touch(from, bytes, access::read, PIECE);
    return static_cast<const uint8_t *>(from);
}

void move_box(uint32_t to, const tensor_map &map, int x, int y)
{
    uint8_t *box = shared(to, size_t(map.box_rows) * LINE, access::write, LINE);
    for (int at = 0; at < map.box_rows * LINE; at += PIECE) {
        const int64_t row = int64_t{y} + at / LINE, byte = int64_t{x} + at % LINE;
        uint8_t *piece = box + (swizzled(to + at) - to);
        if (row >= 0 && row < map.rows && byte >= 0 && byte < map.row_bytes)
            memcpy(piece, global(map.memory + row * map.row_bytes + byte, PIECE), PIECE);
        else
            memset(piece, 0, PIECE);
    }
}

} // namespace

bool is_valid(const tensor_map &map)
{
    return map.memory && uintptr_t(map.memory) % PIECE == 0 && map.row_bytes > 0 &&
           map.row_bytes % PIECE == 0 && map.rows > 0 && map.rows <= int64_t{1} << 32 &&
           map.box_bytes == LINE && map.box_rows > 0 && map.box_rows <= MOST_BOX_ROWS;
}

void copy_box(uint32_t to, const tensor_map &map, int x, int y, uint32_t bar)
{
    touch(&map, sizeof map, access::read, alignof(tensor_map));
    if (!is_valid(map)) fault("a copy with a tensor map that was never made");
    if (x % PIECE) fault("misaligned: a box that begins at byte %d", x);
    later(any_copy_queue(), [to, map, x, y, bar] {
        move_box(to, map, x, y);
        barrier_complete_bytes(bar, map.box_rows * LINE);
    });
}

void copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar)
{
    if (bytes % PIECE) fault("misaligned: a copy of %u bytes", bytes);
    later(any_copy_queue(), [=] {
        memcpy(shared(to, bytes, access::write, PIECE), global(from, bytes), bytes);
        barrier_complete_bytes(bar, bytes);
    });
}

} // namespace fp4_model::sm100
