/* The copy engine. Copies end in any order. */
#include <cstring>

#include "tests/model/sm100/machine.h"

namespace fp4_model::sm100
{

namespace
{

constexpr int PIECE = 16;

int any_copy_queue()
{
    return MOST_BLOCKS + int(random_bits() % (QUEUES - MOST_BLOCKS));
}

} // namespace

void copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar)
{
    if (bytes % PIECE) fault("misaligned: a copy of %u bytes", bytes);
    if (!is_device_memory(from, bytes)) fault("out of range: a copy of %u bytes", bytes);
    if (is_pending(from)) fault("missing wait: a copy of what the previous launch is writing");
    later(any_copy_queue(), [=] {
        touch(from, bytes, access::read, PIECE);
        memcpy(shared(to, bytes, access::write, PIECE), from, bytes);
        barrier_complete_bytes(bar, bytes);
    });
}

void multicast_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint16_t blocks)
{
    for (int block = 0; blocks >> block; block++)
        if (blocks >> block & 1) copy_bytes(in_block(block, to), from, bytes, in_block(block, bar));
}

} // namespace fp4_model::sm100
