#include "tests/model/core/language.h"

#include <utility>

unsigned atomicMax(unsigned *address, unsigned value)
{
    fp4_model::touch(address, sizeof value, fp4_model::access::atomic, sizeof value);
    return std::exchange(*address, max(*address, value));
}

unsigned atomicAdd(unsigned *address, unsigned value)
{
    fp4_model::touch(address, sizeof value, fp4_model::access::atomic, sizeof value);
    return std::exchange(*address, *address + value);
}

unsigned atomicOr(unsigned *address, unsigned value)
{
    fp4_model::touch(address, sizeof value, fp4_model::access::atomic, sizeof value);
    return std::exchange(*address, *address | value);
}

uint32_t fp4_model::ballot(bool yes)
{
    uint32_t own = yes;
    collective("a ballot", 32, &own, [](void *const *lanes) {
        uint32_t all = 0;
        for (int lane = 0; lane < 32; lane++) all |= *static_cast<uint32_t *>(lanes[lane]) << lane;
        for (int lane = 0; lane < 32; lane++) *static_cast<uint32_t *>(lanes[lane]) = all;
    });
    return own;
}

uint64_t fp4_model::shuffle_bits(uint64_t bits, int source, int width)
{
    struct operands {
        uint64_t given, taken;
        int source, width;
    } own = {bits, 0, source & (width - 1), width};
    collective("a shuffle", width, &own, [](void *const *lanes) {
        const auto of = [&](int lane) { return static_cast<operands *>(lanes[lane]); };
        for (int lane = 0; lane < of(0)->width; lane++)
            of(lane)->taken = of(of(lane)->source)->given;
    });
    return own.taken;
}
