/* Loads straight into LDS, and the count that a wave waits on. Sections are the CDNA4 ISA's. */
#include <hip/hip_runtime.h>

using namespace fp4_model;

namespace
{

constexpr int LANES = 64;

/* Only these loads are counted, so a wait for more than 0 is stricter here than on a device. */
struct counter {
    int outstanding;
    history ended;
};

counter &own_counter()
{
    return per_block<std::array<counter, MOST_WAVES>>()[wave()];
}

struct load {
    const void *from;
    void *to;
    size_t bytes;
};

/* 10.3: the LDS address is the wave's one base, plus the lane's number times the size.
 * 4.4: a wave's loads return in the order of their issue. */
void issue(void *const *lanes)
{
    const load first = *static_cast<const load *>(lanes[0]);
    std::array<const void *, LANES> sources;
    for (int lane = 0; lane < LANES; lane++) {
        const load &own = *static_cast<const load *>(lanes[lane]);
        if (own.to != first.to) fault("lanes have diverged: their LDS bases differ");
        if (is_shared(own.from) || !is_shared(own.to))
            fault("out of range: not from memory to LDS");
        touch(sources[lane] = own.from, own.bytes, fp4_model::access::read, own.bytes);
    }
    counter &count = own_counter();
    count.outstanding++;
    later(wave(), [first, sources, &count] {
        touch(first.to, LANES * first.bytes, fp4_model::access::write, first.bytes);
        for (int lane = 0; lane < LANES; lane++)
            memcpy(static_cast<char *>(first.to) + lane * first.bytes, sources[lane], first.bytes);
        release(count.ended);
        count.outstanding--;
    });
}

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
void __builtin_amdgcn_global_load_lds(const void *from, void *to, int bytes, int offset, int)
{
    if (bytes != 4 && bytes != 16) fault("not modelled: that size");
    load own = {static_cast<const char *>(from) + offset, static_cast<char *>(to) + offset,
                size_t(bytes)};
    collective("a load into LDS", LANES, &own, issue);
}

/* 12.5, S_WAITCNT: vmcnt is bits 3 to 0, with bits 15 and 14 above them. */
void __builtin_amdgcn_s_waitcnt(int counts)
{
    const int most = (counts & 15) | (counts >> 14 & 3) << 4;
    const counter &count = own_counter();
    wait_until("its loads into LDS", [&] { return count.outstanding <= most; });
    acquire(count.ended);
}

int __builtin_amdgcn_readfirstlane(int value)
{
    return shuffle(value, 0, LANES);
}
// NOLINTEND(bugprone-reserved-identifier)
