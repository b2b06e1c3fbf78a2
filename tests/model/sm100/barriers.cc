/* Shared memory's addresses, and mbarrier. */
#include <map>

#include "tests/model/sm100/machine.h"

namespace fp4_model::sm100
{

namespace
{

constexpr int64_t MOST_COUNT = (1 << 20) - 1; /* of arrivals, and of bytes either way */

struct mbarrier {
    int64_t arrivals, pending, bytes;
    uint32_t phase;
    bool is_published;         /* to the copy engine, by a fence after its initialization */
    history so_far, completed; /* a waiter is ordered only after the phases that are over */

    bool is_over(uint32_t parity) const { return phase % 2 != parity; }

    void settle(uint32_t at)
    {
        if (pending < 0) fault("the mbarrier at %u has more arrivals than it expects", at);
        if (std::abs(bytes) > MOST_COUNT) fault("the mbarrier at %u counts too many bytes", at);
        release(so_far);
        if (pending > 0 || bytes != 0) return;
        phase++;
        pending = arrivals;
        completed = so_far;
    }
};

using mbarriers = std::map<uint32_t, mbarrier>;

mbarrier &find(uint32_t bar)
{
    shared(bar, 8, access::read, 8); /* which must be ordered after its initialization */
    const auto found = per_block<mbarriers>().find(bar);
    if (found == per_block<mbarriers>().end()) fault("there is no mbarrier at %u", bar);
    return found->second;
}

} // namespace

uint8_t *shared(uint32_t at, size_t bytes, access kind, size_t alignment)
{
    const int block = int(at >> 24);
    const uint32_t own = in_block(0, at);
    if (block >= cluster_size() || own < FIRST_SHARED ||
        own - FIRST_SHARED + bytes > MOST_SHARED_BYTES)
        fault("out of range: %zu bytes at %u in shared memory", bytes, at);
    if (cluster_size() > 1 && has_ended(block))
        fault("missing barrier: block %d of the cluster has ended", block);
    uint8_t *memory = dynamic_shared(block) + (own - FIRST_SHARED);
    touch(memory, bytes, kind, alignment);
    return memory;
}

void barrier_init(uint32_t bar, uint32_t arrivals)
{
    shared(bar, 8, access::write, 8);
    if (arrivals < 1 || arrivals > MOST_COUNT) fault("an mbarrier for %u arrivals", arrivals);
    per_block<mbarriers>()[bar] = {.arrivals = arrivals, .pending = arrivals};
}

void publish_barriers()
{
    for (auto &[at, own] : per_block<mbarriers>()) own.is_published |= at == in_block(rank(), at);
}

void barrier_arrive(uint32_t bar, uint32_t expected_bytes)
{
    mbarrier &own = find(bar);
    own.bytes += expected_bytes;
    own.pending--;
    own.settle(bar);
}

void barrier_complete_bytes(uint32_t bar, uint32_t bytes)
{
    mbarrier &own = find(bar);
    if (!own.is_published) fault("missing fence: a copy ends on an mbarrier that it cannot see");
    own.bytes -= bytes;
    own.settle(bar);
}

void barrier_wait(uint32_t bar, uint32_t parity)
{
    const mbarrier &own = find(bar);
    if (parity > 1) fault("a parity of %u", parity);
    yield(); /* so that a thread does not always run ahead as far as it can */
    wait_until("an mbarrier", [&] { return own.is_over(parity); });
    acquire(own.completed);
}

} // namespace fp4_model::sm100
