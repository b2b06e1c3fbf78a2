/* Clock, power, temperature and throttle reasons, from NVML. That library comes with the driver
 * and many toolkits lack its header, so it is loaded at run time and its few calls are named here.
 */
#include <stdio.h>

#include "kernels/gpu/library.h"
#include "kernels/gpu/runtime.h"

namespace
{

constexpr int CLOCK_SM = 1, TEMPERATURE_GPU = 0;

constexpr struct {
    unsigned long long reasons;
    unsigned meaning;
} THROTTLES[] = {
    {0x4, FP4_THROTTLE_POWER},           /* SwPowerCap */
    {0x20 | 0x40, FP4_THROTTLE_HEAT},    /* SwThermalSlowdown, HwThermalSlowdown */
    {0x8 | 0x80, FP4_THROTTLE_HARDWARE}, /* HwSlowdown, HwPowerBrakeSlowdown */
    {0x2, FP4_THROTTLE_SETTING},         /* ApplicationsClocksSetting */
};

template <class... Arguments>
bool call(void *library, const char *name, Arguments... arguments)
{
    return fp4_library_call(library, name, arguments...) == 0;
}

void *start_library()
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    return library && call(library, "nvmlInitWithFlags", 0U) ? library : nullptr;
}

/* Not by number, since NVML knows nothing of CUDA_VISIBLE_DEVICES. It spells the UUID of a MIG
 * instance in its own way, and has sensors only for the whole GPU. */
bool find_gpu(void *nvml, const fp4_device *device, void **gpu)
{
    char as_instance[sizeof device->uuid];
    void *instance = nullptr;
    snprintf(as_instance, sizeof as_instance, "MIG%s", device->uuid + strlen("GPU"));
    return call(nvml, "nvmlDeviceGetHandleByUUID", +device->uuid, gpu) ||
           (call(nvml, "nvmlDeviceGetHandleByUUID", +as_instance, &instance) &&
            call(nvml, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle", instance, gpu));
}

} // namespace

fp4_reading fp4_gpu_sense(const fp4_device *device)
{
    static void *const nvml = start_library();
    fp4_reading reading = {NAN, NAN, NAN, 0};
    void *gpu = nullptr;
    unsigned value = 0;
    unsigned long long reasons = 0;
    if (!nvml || !find_gpu(nvml, device, &gpu)) return reading;
    if (call(nvml, "nvmlDeviceGetClockInfo", gpu, CLOCK_SM, &value)) reading.clock_mhz = value;
    if (call(nvml, "nvmlDeviceGetPowerUsage", gpu, &value)) reading.power_w = value / 1e3;
    if (call(nvml, "nvmlDeviceGetTemperature", gpu, TEMPERATURE_GPU, &value))
        reading.temperature_c = value;
    if (!call(nvml, "nvmlDeviceGetCurrentClocksEventReasons", gpu, &reasons))
        call(nvml, "nvmlDeviceGetCurrentClocksThrottleReasons", gpu, &reasons); /* its old name */
    for (const auto &throttle : THROTTLES)
        if (reasons & throttle.reasons) reading.throttle |= throttle.meaning;
    return reading;
}
