/* The core runs right kernels, and names what is wrong with faulty ones. */
#include <criterion/criterion.h>
#include <set>
#include <vector>

#include "tests/model/core/test_kernels.h"

using namespace fp4_model;

namespace
{

constexpr int THREADS = 256, SEEDS = 8;

struct outcome {
    std::string fault;
    std::vector<unsigned> words;
};

outcome run_test(void (*kernel)(unsigned *, bool), bool faulty, int wave_width, int order)
{
    const struct call {
        void (*kernel)(unsigned *, bool);
        unsigned *words;
        bool faulty;
    } own = {kernel, static_cast<unsigned *>(allocate(THREADS * sizeof(unsigned))), faulty};
    const auto enter = [](const void *copy) {
        const call &c = *static_cast<const call *>(copy);
        c.kernel(c.words, c.faulty);
    };
    std::fill_n(own.words, THREADS, 0);
    seed(order);
    const outcome result = {
        run({{1, 1, 1}, {THREADS, 1, 1}, 64, wave_width, enter, &own, sizeof own}),
        {own.words, own.words + THREADS}};
    deallocate(own.words);
    return result;
}

/* At both widths and in several orders, the right form gives expected() and the other a fault. */
void check(void (*kernel)(unsigned *, bool), unsigned (*expected)(unsigned), const char *fault)
{
    for (int order = 0; order < 2 * SEEDS; order++) {
        const outcome right = run_test(kernel, false, 32 << order % 2, order);
        cr_assert_str_empty(right.fault.c_str());
        for (unsigned t = 0; t < THREADS; t++) cr_assert_eq(right.words[t], expected(t));
        const outcome wrong = run_test(kernel, true, 32 << order % 2, order);
        cr_assert(wrong.fault.starts_with(fault), "order %d: '%s'", order, wrong.fault.c_str());
    }
}

/* An instruction model in small: each thread has a word copied to shared memory, and waits. */
void copy_asynchronously(unsigned *words, bool faulty)
{
    struct copies {
        std::array<bool, THREADS> done;
        std::array<history, THREADS> ends;
    };
    static std::array<unsigned, THREADS> staged;
    auto &state = per_block<copies>();
    const unsigned t = threadIdx.x;
    later(int(t % QUEUES), [&state, t] {
        touch(&staged[t], sizeof t, fp4_model::access::write);
        staged[t] = t;
        state.done[t] = true;
        release(state.ends[t]);
    });
    wait_until("its copy", [&] { return state.done[t]; });
    if (!faulty) acquire(state.ends[t]);
    touch(&staged[t], sizeof t, fp4_model::access::read);
    words[t] = staged[t];
}

unsigned mirrored(unsigned thread)
{
    return THREADS - 1 - thread;
}

unsigned same(unsigned thread)
{
    return thread;
}

} // namespace

Test(core, a_read_before_its_barrier_faults)
{
    check(read_after_write, mirrored, "missing barrier");
}

Test(core, a_write_before_its_barrier_faults)
{
    check(write_after_read, mirrored, "missing barrier");
}

Test(core, a_read_before_queued_work_has_ended_faults)
{
    check(copy_asynchronously, same, "missing barrier");
}

Test(core, an_access_past_an_allocation_faults)
{
    check(store_to_device, same, "out of range");
}

Test(core, an_access_past_dynamic_shared_memory_faults)
{
    check(store_to_dynamic, same, "out of range");
}

Test(core, a_misaligned_vector_faults)
{
    check(store_vectors, same, "misaligned");
}

Test(core, a_shuffle_that_a_lane_skips_is_a_deadlock)
{
    check(
        swap_neighbours, [](unsigned thread) { return thread ^ 1; }, "deadlock");
}

Test(core, a_seed_fixes_the_order_and_seeds_differ)
{
    std::set<std::vector<unsigned>> orders;
    for (int order = 0; order < SEEDS; order++) {
        const outcome first = run_test(draw_tickets, false, 64, order);
        cr_assert(first.words == run_test(draw_tickets, false, 64, order).words);
        orders.insert(first.words);
    }
    cr_assert_gt(orders.size(), SEEDS / 2);
}
