/* The model's barriers and copies against a real GPU's, which may be a Hopper. */
#include <dlfcn.h>

#include "tests/model/sm100/probe.h"
#include "tests/model/sm100/support.h"
extern "C" {
#include "kernels/check/trial.h"
#include "quant/random.h"
}

namespace
{

fp4_probe_report run_probe(open_device &device, decltype(&fp4_probe) probe)
{
    std::vector<uint64_t> data(size_t{FP4_PROBE_LINES} * 16);
    for (size_t i = 0; i < data.size(); i++) data[i] = fp4_random_bits(1, i);
    fp4_pool pool = {.device = &device};
    fp4_status status = FP4_OK;
    void *report = fp4_pool_take(&pool, sizeof(fp4_probe_report));
    void *lines = fp4_pool_upload(&pool, data.data(), int64_t(data.size() * 8), &status, &err);
    REQUIRE_OK(status);
    probe(&device.queue, lines, static_cast<fp4_probe_report *>(report));
    const auto seen = download<fp4_probe_report>(device, report, 1);
    fp4_pool_release(&pool);
    return seen[0];
}

const fp4_backend *real_backend()
{
    const fp4_backend *backend = nullptr;
    if (fp4_backend_load("cuda", &backend, &err) || backend->count(&err) == 0)
        cr_skip_test("no cuda device: %s", err.text);
    return backend;
}

} // namespace

/* So that the probe stays fit for the day when there is a GPU. */
Test(hardware, the_probe_sees_phases_end_as_the_specification_says)
{
    constexpr uint32_t ENDED[FP4_PROBE_ANSWERS] = {0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4};
    open_device device;
    const fp4_probe_report report = run_probe(device, fp4_probe);
    for (int i = 0; i < FP4_PROBE_ANSWERS; i++)
        for (uint32_t parity = 0; parity < 2; parity++)
            cr_expect(report.answers[i][parity] == (ENDED[i] % 2 != parity), "question %d", i);
}

Test(hardware, a_gpu_agrees_with_the_model_on_barriers_and_copies)
{
    open_device gpu(real_backend());
    if (gpu.capability != 90 && gpu.capability != 100 && gpu.capability != 103)
        cr_skip_test("the probe is for sm_90, sm_100 and sm_103");
    void *module = dlopen(fp4_companion_path("libsm100-probe.so").text, RTLD_NOW);
    if (!module) cr_skip_test("%s", dlerror());
    const fp4_probe_report real =
        run_probe(gpu, reinterpret_cast<decltype(&fp4_probe)>(dlsym(module, "fp4_probe")));
    open_device device;
    const fp4_probe_report model = run_probe(device, fp4_probe);
    cr_expect_arr_eq(real.answers, model.answers, sizeof real.answers);
    for (size_t i = 0; i < std::size(real.shared); i++)
        cr_assert(real.shared[i] == model.shared[i], "line %zu, word %zu", i / 32, i % 32);
}

Test(hardware, a_trial_runs_on_a_gpu_that_this_process_holds)
{
    open_device gpu(real_backend());
    const fp4_kernel *first = nullptr;
    REQUIRE_OK(fp4_kernel_choose(&gpu, nullptr, nullptr, nullptr, &first, &err));
    static fp4_kernel untried = *first, unknown = {.name = "unknown", .needs_trial = true};
    untried.needs_trial = true;
    const char *failure = fp4_trial_failure(&gpu, &untried);
    cr_expect(!failure, "%s: %s", first->name, failure);
    failure = fp4_trial_failure(&gpu, &unknown);
    cr_expect(failure && strstr(failure, "the device has no kernel unknown"));
}
