/* Clock, power and temperature, from AMD SMI. Not every ROCm has that library, so it is loaded at
 * run time. Its structures grow with each release, but begin with the figure that is wanted. */
#include <mutex>

#include "kernels/gpu/hip/device.h"
#include "kernels/gpu/library.h"

namespace
{

constexpr uint64_t INIT_AMD_GPUS = 2;
constexpr int CLK_TYPE_GFX = 0, TEMPERATURE_TYPE_HOTSPOT = 1, TEMP_CURRENT = 0;
constexpr uint32_t UNSUPPORTED = 0xFFFF; /* or more */

struct alignas(8) any_structure {
    uint32_t words[256];
};

void *start_library()
{
    void *library = fp4_hip_open_library("libamd_smi.so");
    return library && !fp4_library_call(library, "amdsmi_init", INIT_AMD_GPUS) ? library : nullptr;
}

/* By PCI address, since AMD SMI knows nothing of ROCR_VISIBLE_DEVICES. */
void *find_device(void *smi, const fp4_device *device)
{
    char *rest = nullptr;
    const uint64_t domain = strtoul(device->pci, &rest, 16), bus = strtoul(rest + 1, &rest, 16);
    const uint64_t address = domain << 16 | bus << 8 | strtoul(rest + 1, nullptr, 16) << 3;
    void *gpu = nullptr;
    const char *name = "amdsmi_get_processor_handle_from_bdf";
    return fp4_library_call(smi, name, address, &gpu) ? nullptr : gpu;
}

double figure(uint32_t word)
{
    return word > 0 && word < UNSUPPORTED ? double(word) : NAN;
}

} // namespace

fp4_reading fp4_gpu_sense(const fp4_device *device)
{
    static std::mutex one_at_a_time;
    const std::scoped_lock lock(one_at_a_time);
    static void *const smi = start_library();
    fp4_reading reading = {NAN, NAN, NAN, 0};
    void *gpu = smi ? find_device(smi, device) : nullptr;
    if (!gpu) return reading;
    any_structure clock = {}, power = {};
    int64_t celsius = 0;
    if (!fp4_library_call(smi, "amdsmi_get_clock_info", gpu, CLK_TYPE_GFX, &clock))
        reading.clock_mhz = figure(clock.words[0]);
    /* ROCm 6 has the present power and then the mean, and a device gives only one of them. */
    if (!fp4_library_call(smi, "amdsmi_get_power_info", gpu, &power))
        reading.power_w = figure(power.words[power.words[0] >= UNSUPPORTED]);
    if (!fp4_library_call(smi, "amdsmi_get_temp_metric", gpu, TEMPERATURE_TYPE_HOTSPOT,
                          TEMP_CURRENT, &celsius))
        reading.temperature_c = figure(uint32_t(celsius));
    return reading;
}
