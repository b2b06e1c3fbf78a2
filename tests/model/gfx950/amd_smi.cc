/* A stand-in for AMD SMI that knows one device, 0000:26:00.0. MODEL_SMI=6 gives ROCm 6's power
 * structure, as an MI200 fills it, in place of ROCm 7's. Both are from amdsmi.h. */
#include <cstdint>
#include <cstdlib>

namespace
{

constexpr int SUCCESS = 0, INVALID = 1;

union bdf {
    struct {
        uint64_t function : 3, device : 5, bus : 8, domain : 48;
    } parts;
    uint64_t whole;
};

struct power_6 {
    uint32_t current, average, voltages[3], limit, reserved[11];
};

struct power_7 {
    uint64_t socket;
    uint32_t current, average;
    uint64_t voltages[3];
    uint32_t limit;
    uint64_t reserved[18];
};

struct clock_info {
    uint32_t now, least, most;
    uint8_t locked, asleep;
    uint32_t reserved[4];
};

bool started;

} // namespace

#pragma GCC visibility push(default)
extern "C" {

int amdsmi_init(uint64_t flags)
{
    started = flags == 2;
    return started ? SUCCESS : INVALID;
}

int amdsmi_get_processor_handle_from_bdf(bdf address, void **handle)
{
    *handle = &started;
    return started && address.whole == bdf{{0, 0, 0x26, 0}}.whole ? SUCCESS : INVALID;
}

int amdsmi_get_clock_info(void *handle, int type, clock_info *info)
{
    *info = {2350, 500, 2400};
    return handle == &started && type == 0 ? SUCCESS : INVALID;
}

int amdsmi_get_power_info(void *handle, void *info)
{
    if (getenv("MODEL_SMI"))
        *static_cast<power_6 *>(info) = {0xFFFF, 480};
    else
        *static_cast<power_7 *>(info) = {1150, 1150, UINT32_MAX};
    return handle == &started ? SUCCESS : INVALID;
}

int amdsmi_get_temp_metric(void *handle, int sensor, int metric, int64_t *celsius)
{
    *celsius = 67;
    return handle == &started && sensor == 1 && metric == 0 ? SUCCESS : INVALID;
}
}
#pragma GCC visibility pop
