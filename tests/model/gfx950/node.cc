#include "tests/model/gfx950/node.h"

#include <sstream>
#include <vector>

namespace
{

constexpr int FIRST_BUS = 0x25;
constexpr int COMPUTE_UNITS = 16; /* few, so that small problems get large tiles too */

/* As in ROCm's runtime, the UUID's bytes are text. The last device has none. */
const std::array<std::string, 4> DIGITS = {"4b2c1d0e9f8a7650", "4b2c1d0e9f8a7651",
                                           "4b2c1d0e9f8a7652", "XX"};

std::vector<int> visible_devices()
{
    const char *mask = getenv("ROCR_VISIBLE_DEVICES");
    std::istringstream names(mask ? mask : "0,1,2,3");
    std::vector<int> visible;
    for (std::string name; std::getline(names, name, ',');)
        for (int i = 0; i < int(DIGITS.size()); i++)
            if (name == std::to_string(i) || name == "GPU-" + DIGITS[i]) visible.push_back(i);
    return visible;
}

} // namespace

fp4_model::hardware fp4_model::amd_node(const char *target)
{
    static std::string architecture;
    architecture = std::string(target ? target : "gfx950") + ":sramecc+:xnack-";
    return {.name = "instruction model",
            .architecture = architecture.c_str(),
            .count = int(visible_devices().size()),
            .major = architecture[3] - '0',
            .minor = architecture[4] - '0',
            .processors = COMPUTE_UNITS,
            .wave_width = 64,
            .shared_bytes = size_t{architecture.starts_with("gfx950") ? 160U : 64U} << 10,
            .bus_of = [](int index) { return FIRST_BUS + visible_devices().at(index); }};
}

fp4_model::hardware fp4_model::installed = amd_node(getenv("MODEL_TARGET"));

hipError_t hipDeviceGetUuid(hipUUID *uuid, int index)
{
    if (const hipError_t error = hipSetDevice(index)) return error;
    *uuid = {};
    DIGITS.at(visible_devices().at(index)).copy(uuid->bytes, sizeof uuid->bytes);
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char *text, int size, int index)
{
    if (const hipError_t error = hipSetDevice(index)) return error;
    const char *partition = getenv("MODEL_PARTITION");
    snprintf(text, size, "0000:%02x:00.%s", fp4_model::installed.bus_of(index),
             partition ? partition : "0");
    return hipSuccess;
}
