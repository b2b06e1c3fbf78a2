/* What the hip back end says of a device, and its sensors, which are amd_smi.cc's. */
#include <criterion/criterion.h>

#include "kernels/backend.h"
#include "tests/model/gfx950/node.h"
extern "C" {
#include "kernels/device.h"
}

namespace
{

fp4_device device;

void open_first(const char *mask, const char *target = nullptr)
{
    fp4_error err;
    fp4_device_close(&device);
    setenv("ROCR_VISIBLE_DEVICES", mask, 1);
    fp4_model::installed = fp4_model::amd_node(target);
    cr_assert(!fp4_device_open(fp4_backend_table(), 0, 1, &device, &err), "%s", err.text);
}

} // namespace

Test(device, is_named_before_it_is_opened_and_alike_after)
{
    char uuid[48];
    open_first("2,3");
    device.backend->identify(0, uuid);
    cr_expect_str_eq(uuid, "GPU-4b2c1d0e9f8a7652");
    cr_expect_str_eq(uuid, device.uuid);
    device.backend->identify(1, uuid);
    cr_expect_str_eq(uuid, "PCI-0000:28:00");
}

Test(device, partitions_that_share_a_uuid_are_told_apart)
{
    setenv("MODEL_PARTITION", "5", 1);
    open_first("2", "gfx942");
    cr_expect_str_eq(device.uuid, "GPU-4b2c1d0e9f8a7652.5");
}

Test(device, a_cold_cache_is_the_infinity_cache)
{
    open_first("0", "gfx942");
    cr_expect_eq(device.cache_bytes, 256 << 20);
}

Test(sensors, are_those_of_the_visible_device_in_either_release)
{
    open_first("1");
    const fp4_reading reading = device.backend->sense(&device);
    cr_expect(reading.clock_mhz == 2350 && reading.power_w == 1150 && reading.temperature_c == 67);
    setenv("MODEL_SMI", "6", 1);
    cr_expect_eq(device.backend->sense(&device).power_w, 480);
}

Test(sensors, give_nothing_for_a_device_that_the_library_lacks)
{
    open_first("0");
    const fp4_reading reading = device.backend->sense(&device);
    cr_expect(std::isnan(reading.clock_mhz) && std::isnan(reading.power_w));
}
