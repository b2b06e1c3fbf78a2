#include "tests/model/core/conformance.h"

#include "tests/model/core/runtime.h"
extern "C" {
#include "kernels/device.h"
}

namespace
{

std::string verdict(const fp4_conformance &test, const std::vector<const fp4_kernel *> &rows)
{
    const fp4_tally *const end = test.tallies + test.count;
    for (const fp4_tally *tally = test.tallies; tally < end; tally++)
        if (tally->failures) return std::string(tally->name) + ": " + tally->first_failure.text;
    for (const fp4_kernel *row : rows) {
        const auto ran = [&](const fp4_tally &t) { return t.runs && !strcmp(t.name, row->name); };
        if (std::none_of(test.tallies, end, ran)) return std::string(row->name) + " never ran";
    }
    return "";
}

} // namespace

std::string fp4_model::first_failure(const conformance &what)
{
    fp4_backend backend = *fp4_backend_table();
    std::vector<const fp4_kernel *> rows = what.rows;
    const bool portable = std::erase(rows, backend.mixed);
    rows.push_back(nullptr);
    backend.kernels = rows.data();

    fp4_device device;
    fp4_conformance test;
    fp4_error err;
    seed(what.seed);
    if (fp4_device_open(&backend, 0, 1, &device, &err)) return err.text;
    fp4_conformance_start(&test, &device, what.variants);
    for (const char *name : {"quantizer", backend.mixed->name})
        fp4_conformance_tally(&test, name)->left_out = !portable;
    const fp4_status status = what.only ? fp4_conformance_run(&test, what.only, &err)
                                        : fp4_conformance_small_tier(&test, &err);
    const std::string fault = take_fault();
    fp4_device_close(&device);
    if (!status) return verdict(test, what.rows);
    return strstr(err.text, fault.c_str()) ? err.text : fault;
}
