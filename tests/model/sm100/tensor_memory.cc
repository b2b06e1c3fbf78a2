/* Tensor memory: its allocation, its loads, and the search for races in it. */
#include "tests/model/sm100/tensor_memory.h"

#include <bit>
#include <cstring>

namespace fp4_model::sm100
{

namespace
{

constexpr int WARP = 32, QUARTERS = LANES / WARP, TENSOR_CORES = MOST_WAVES + TENSOR_QUEUE;

struct stamp {
    int agent;
    uint32_t time;

    bool precedes(const history &seen) const { return time <= seen[agent]; }
};

struct column_state {
    content holds;
    stamp written;
    std::array<stamp, QUARTERS> loaded;
};

struct thread_state {
    history fenced; /* what its tcgen05 instructions are ordered after */
    bool has_unfenced_load;
};

struct tensor_memory {
    std::array<column, COLUMNS> columns;
    std::array<column_state, COLUMNS> states;
    std::array<thread_state, MOST_THREADS> threads;
    uint32_t allocated;
    history issuer; /* of the work that is running */
    uint32_t time;  /* and its own */
};

tensor_memory &memory()
{
    return per_block<tensor_memory>();
}

history now()
{
    history seen = {};
    release(seen);
    return seen;
}

thread_state &thread(int lane)
{
    return memory().threads[wave() * WARP + lane];
}

column_state &state_of(uint32_t address)
{
    if (address >= memory().allocated)
        fault("out of range: lane %u, column %u of tensor memory", address >> 16, address & 0xFFFF);
    return memory().states[address];
}

void require_loaded(const column_state &state, const history &seen, uint32_t address)
{
    for (const stamp &load : state.loaded)
        if (!load.precedes(seen))
            fault("missing barrier: column %u of tensor memory is taken while warp %d reads it",
                  address, load.agent);
}

/* The operands of an instruction that a whole warp executes. */
struct operands {
    uint32_t address, columns;
    float *values;
};

template <void (*EXECUTE)(const operands &, void *const *)>
void aligned(const char *what, operands own)
{
    collective(what, WARP, &own, [](void *const *lanes) {
        const auto &first = *static_cast<const operands *>(lanes[0]);
        for (int lane = 1; lane < WARP; lane++) {
            const auto &other = *static_cast<const operands *>(lanes[lane]);
            if (other.address != first.address || other.columns != first.columns)
                fault("the lanes of a warp give a tcgen05 instruction different operands");
        }
        EXECUTE(first, lanes);
    });
}

void allocate_columns(const operands &all, void *const *)
{
    if (memory().allocated) fault("a second allocation of tensor memory");
    if (!std::has_single_bit(all.columns) || all.columns < 32 || all.columns > COLUMNS)
        fault("an allocation of %u columns of tensor memory", all.columns);
    memory().allocated = all.columns;
    memset(shared(all.address, 4, access::write, 4), 0, 4);
    at_block_end([] {
        if (memory().allocated) fault("the block has not freed its tensor memory");
    });
}

void free_columns(const operands &all, void *const *)
{
    if (all.address != 0 || all.columns != memory().allocated)
        fault("freeing tensor memory that was not allocated so");
    const history seen = now();
    for (uint32_t address = 0; address < all.columns; address++) {
        require_loaded(state_of(address), seen, address);
        if (!state_of(address).written.precedes(seen))
            fault("missing barrier: tensor memory is freed while it is written");
    }
    memory().allocated = 0;
}

void load_columns(const operands &all, void *const *lanes)
{
    const int quarter = wave() % QUARTERS, first_lane = quarter * WARP;
    if (int(all.address >> 16) != first_lane)
        fault("out of range: warp %d cannot reach lane %u", wave(), all.address >> 16);
    const stamp load = {wave(), now()[wave()]};
    for (uint32_t i = 0; i < all.columns; i++) {
        const uint32_t address = (all.address & 0xFFFF) + i;
        column_state &state = state_of(address);
        for (int lane = 0; lane < WARP; lane++) {
            if (state.holds != content::sums || !state.written.precedes(thread(lane).fenced))
                fault("missing barrier: column %u is loaded before its sums are done", address);
            static_cast<operands *>(lanes[lane])->values[i] =
                std::bit_cast<float>(memory().columns[address][first_lane + lane]);
            thread(lane).has_unfenced_load = true;
        }
        state.loaded[quarter] = load;
    }
}

} // namespace

void tensor_alloc(uint32_t result, uint32_t columns)
{
    aligned<allocate_columns>("tcgen05.alloc", {result, columns});
}

void tensor_free(uint32_t tensor, uint32_t columns)
{
    aligned<free_columns>("tcgen05.dealloc", {tensor, columns});
}

void tensor_load(uint32_t tensor, int columns, float *values)
{
    aligned<load_columns>("tcgen05.ld", {tensor, uint32_t(columns), values});
}

void fence_before_sync()
{
    thread(lane()).has_unfenced_load = false;
}

void fence_after_sync()
{
    thread(lane()).fenced = now();
}

void require_fenced_loads()
{
    if (thread(lane()).has_unfenced_load)
        fault("missing barrier: an arrival follows tcgen05.ld with no fence");
}

void issue(std::function<void()> work)
{
    later(TENSOR_QUEUE, [issuer = thread(lane()).fenced, work = std::move(work)] {
        memory().issuer = issuer;
        memory().time = now()[TENSOR_CORES];
        work();
    });
}

void commit(uint32_t bar)
{
    issue([bar] { barrier_arrive(bar); });
}

const column &read_column(uint32_t address, content expected)
{
    if (state_of(address).holds != expected)
        fault("column %u of tensor memory holds no %s", address,
              expected == content::sums ? "sums" : "scales");
    return memory().columns[address];
}

column &write_column(uint32_t address, content written)
{
    column_state &state = state_of(address);
    require_loaded(state, memory().issuer, address);
    state = {written, {TENSOR_CORES, memory().time}};
    return memory().columns[address];
}

} // namespace fp4_model::sm100
