#include "kernels/gpu/hip/device.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string>

namespace
{

/* From ROCm 7 on a failure lingers as the thread's last error, and would be blamed on a launch. */
bool succeeds(hipError_t result)
{
    if (result != hipSuccess) (void)hipGetLastError();
    return result == hipSuccess;
}

} // namespace

void fp4_hip_write_uuid(int index, const hipDeviceProp_t &properties, char text[48])
{
    /* The 16 bytes are the hexadecimal digits themselves, or "XX". */
    hipUUID uuid = {};
    char digits[17] = "";
    if (succeeds(hipDeviceGetUuid(&uuid, index))) memcpy(digits, uuid.bytes, 16);
    if (strspn(digits, "0123456789abcdefABCDEF") == 16)
        snprintf(text, 48, "GPU-%s", digits);
    else
        snprintf(text, 48, "PCI-%04x:%02x:%02x", properties.pciDomainID, properties.pciBusID,
                 properties.pciDeviceID);
    /* Before ROCm 7.0.1 an MI300's partitions share all that. The driver numbers them as PCI
     * functions. */
    char address[32] = "";
    const char *function = succeeds(hipDeviceGetPCIBusId(address, sizeof address, index))
                               ? strrchr(address, '.')
                               : nullptr;
    if (function && strcmp(function, ".0") != 0) strncat(text, function, 2);
}

bool fp4_hip_has_code_for(int count, fp4_error *why)
{
    if (strstr(FP4_HIP_TARGETS, "generic"))
        return true; /* only the runtime knows what that covers */
    for (int index = 0; index < count; index++) {
        hipDeviceProp_t properties;
        if (!succeeds(hipGetDeviceProperties(&properties, index))) continue;
        char *target = properties.gcnArchName;
        target[strcspn(target, ":")] = 0;
        if (strstr(FP4_HIP_TARGETS, target)) continue;
        fp4_error_set(why,
                      "it was built for %s, and device %d is a %s; add that to "
                      "CMAKE_HIP_ARCHITECTURES, or hide the device",
                      FP4_HIP_TARGETS, index, target);
        return false;
    }
    return true;
}

void fp4_hip_describe(const hipDeviceProp_t &properties, fp4_device *device)
{
    auto &architecture = fp4_gpu_of(device).architecture;
    const char *target = properties.gcnArchName; /* as in "gfx950:sramecc+:xnack-" */
    snprintf(architecture, sizeof architecture, "%.*s", int(strcspn(target, ":")), target);
    if (!device->name[0]) snprintf(device->name, sizeof device->name, "AMD %s", architecture);
    device->shared_bytes = int64_t(properties.sharedMemPerBlock);
    /* HIP reports L2, but a cold timing must also outrun the Infinity Cache behind it. */
    if (fp4_gpu_is(device, "gfx942") || fp4_gpu_is(device, "gfx950"))
        device->cache_bytes = int64_t{256} << 20;
}

void *fp4_hip_open_library(const char *name)
{
    if (void *library = dlopen(name, RTLD_NOW)) return library;
    Dl_info runtime;
    if (!dladdr(reinterpret_cast<void *>(hipGetDeviceCount), &runtime)) return nullptr;
    const std::string path = runtime.dli_fname;
    return dlopen((path.substr(0, path.rfind('/') + 1) + name).c_str(), RTLD_NOW);
}
