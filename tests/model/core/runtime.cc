/* The stand-in runtime's errors, devices and memory. */
#include <set>
#include <utility>

#include "tests/model/core/calls.h"

using namespace fp4_model;

std::recursive_mutex fp4_model::runtime_lock;
std::string fp4_model::poison;

namespace
{

constexpr size_t MEMORY_BYTES = size_t{4} << 30, PAGE = 4096;

std::set<void *> pinned;
thread_local status last_error;
thread_local int current_device;

} // namespace

status fp4_model::require(bool condition, status otherwise)
{
    const std::scoped_lock lock(runtime_lock);
    if (!poison.empty()) return last_error = API(ErrorLaunchFailure);
    return condition ? API(Success) : last_error = otherwise;
}

std::string fp4_model::take_fault()
{
    const std::scoped_lock lock(runtime_lock);
    last_error = API(Success);
    return std::exchange(poison, "");
}

const char *API(GetErrorString)(status error)
{
    if (error == API(ErrorLaunchFailure)) return poison.c_str();
    if (error == API(ErrorInvalidConfiguration)) return "invalid configuration argument";
    return "the stand-in runtime refuses the call";
}

status API(GetLastError)()
{
    return std::exchange(last_error, API(Success));
}

status API(GetDeviceCount)(int *count)
{
    *count = installed.count;
    return require(*count > 0, API(ErrorNoDevice));
}

status API(GetDevice)(int *index)
{
    *index = current_device;
    return require(true);
}

status API(SetDevice)(int index)
{
    const status error = require(index >= 0 && index < installed.count, API(ErrorInvalidDevice));
    if (!error) current_device = index;
    return error;
}

status API(GetDeviceProperties)(properties *out, int index)
{
    if (const status error =
            require(index >= 0 && index < installed.count, API(ErrorInvalidDevice)))
        return error;
    *out = {.totalGlobalMem = MEMORY_BYTES,
            .sharedMemPerBlock = installed.shared_bytes,
            .sharedMemPerBlockOptin = installed.shared_bytes,
            .major = installed.major,
            .minor = installed.minor,
            .multiProcessorCount = installed.processors,
            .l2CacheSize = 1 << 16,
            .pciBusID = installed.bus_of ? installed.bus_of(index) : index};
    snprintf(out->name, sizeof out->name, "%s", installed.name);
    snprintf(out->gcnArchName, sizeof out->gcnArchName, "%s", installed.architecture);
    out->uuid.bytes[15] = char(out->pciBusID);
    return API(Success);
}

status API(DriverGetVersion)(int *version)
{
    *version = 0;
    return API(Success);
}

status API(RuntimeGetVersion)(int *version)
{
    return API(DriverGetVersion)(version);
}

status API(FuncGetAttributes)(API(FuncAttributes) *, const void *kernel)
{
    return require(kernel);
}

status API(MemGetInfo)(size_t *unused, size_t *total)
{
    *unused = *total = MEMORY_BYTES;
    return require(true);
}

status API(Malloc)(void **memory, size_t bytes)
{
    const std::scoped_lock lock(runtime_lock);
    *memory = bytes > 0 && bytes <= MEMORY_BYTES && poison.empty() ? allocate(bytes) : nullptr;
    return require(*memory || bytes == 0, API(ErrorMemoryAllocation));
}

status API(Free)(void *memory)
{
    const std::scoped_lock lock(runtime_lock);
    drain_streams();
    return require(!memory || deallocate(memory));
}

status API(HostMalloc)(void **memory, size_t bytes)
{
    const std::scoped_lock lock(runtime_lock);
    *memory = bytes > 0 ? aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE) : nullptr;
    pinned.insert(*memory);
    return require(*memory || bytes == 0, API(ErrorMemoryAllocation));
}

status API(HostFree)(void *memory)
{
    const std::scoped_lock lock(runtime_lock);
    if (memory && !pinned.erase(memory)) return require(false);
    drain_streams();
    free(memory);
    return require(true);
}
