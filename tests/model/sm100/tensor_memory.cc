/* Tensor memory: its allocation, its loads, and the search for races in it. */
#include "tests/model/sm100/tensor_memory.h"

#include <bit>
#include <cstring>

namespace fp4_model::sm100
{

namespace
{

constexpr int WARP = 32, QUARTERS = LANES / WARP, WARPS = MOST_WAVES / MOST_BLOCKS;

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
    std::array<thread_state, WARPS * WARP> threads;
    uint32_t allocated;
    bool paired;
    history issuer; /* of the work that is running */
    stamp work;     /* and its own time */
};

tensor_memory &memory(int block = rank())
{
    return per_block<std::array<tensor_memory, MOST_BLOCKS>>()[block];
}

history now()
{
    history seen = {};
    release(seen);
    return seen;
}

thread_state &thread(int lane)
{
    return memory().threads.at(wave() * WARP + lane);
}

column_state &state_of(int block, uint32_t address)
{
    if (address >= memory(block).allocated)
        fault("out of range: lane %u, column %u of tensor memory", address >> 16, address & 0xFFFF);
    return memory(block).states[address];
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
    bool paired;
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
    memory().paired = all.paired;
    memset(shared(all.address, 4, access::write, 4), 0, 4);
    at_block_end([block = rank()] {
        if (memory(block).allocated) fault("the block has not freed its tensor memory");
    });
}

/* A pair's memory goes back as a whole, so both blocks must be done with theirs. */
void free_columns(const operands &all, void *const *)
{
    if (all.address != 0 || all.columns != memory().allocated || all.paired != memory().paired)
        fault("freeing tensor memory that was not allocated so");
    const history seen = now();
    for (const int block : {rank(), rank() ^ int{all.paired}})
        for (uint32_t address = 0; address < all.columns; address++) {
            require_loaded(memory(block).states[address], seen, address);
            if (!memory(block).states[address].written.precedes(seen))
                fault("missing barrier: tensor memory is freed while it is written");
        }
    memory().allocated = 0;
}

/* Thread 4 r + q gets lanes r and r + 8, of columns 2 q and 2 q + 1 among each 8. */
void load_columns(const operands &all, void *const *lanes)
{
    const int quarter = wave() % QUARTERS, first_lane = int(all.address >> 16);
    if (first_lane / WARP != quarter || first_lane % 16)
        fault("out of range: warp %d cannot reach lane %d", wave(), first_lane);
    const stamp load = {running_agent(), now()[running_agent()]};
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 8; i++) {
            const uint32_t address = (all.address & 0xFFFF) + i / 4 * 8 + lane % 4 * 2 + i % 2;
            column_state &state = state_of(rank(), address);
            if (state.holds != content::sums || !state.written.precedes(thread(lane).fenced))
                fault("missing barrier: column %u is loaded before its sums are done", address);
            static_cast<operands *>(lanes[lane])->values[i] = std::bit_cast<float>(
                memory().columns[address][first_lane + lane / 4 + i / 2 % 2 * 8]);
            thread(lane).has_unfenced_load = true;
            state.loaded[quarter] = load;
        }
}

void later_on_tensor_cores(bool paired, std::function<void()> work)
{
    if (paired != memory().paired || (paired && rank() % 2))
        fault("tcgen05: a kernel must keep to one cta_group, and a pair's first block issue it");
    later(rank(), std::move(work));
}

} // namespace

void tensor_alloc(bool paired, uint32_t result, uint32_t columns)
{
    if (paired && cluster_size() % 2) fault("tcgen05: a block that has no peer");
    aligned<allocate_columns>("tcgen05.alloc", {result, columns, paired});
    if (paired) wait_until("the peer's allocation", [] { return memory(rank() ^ 1).paired; });
}

void tensor_free(bool paired, uint32_t tensor, uint32_t columns)
{
    aligned<free_columns>("tcgen05.dealloc", {tensor, columns, paired});
}

void tensor_load(uint32_t tensor, float values[8])
{
    aligned<load_columns>("tcgen05.ld", {.address = tensor, .values = values});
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

void issue(bool paired, std::function<void(int block)> work)
{
    later_on_tensor_cores(
        paired, [paired, first = rank(), issuer = thread(lane()).fenced, work = std::move(work)] {
            for (int block = first; block <= first + int{paired}; block++) {
                memory(block).issuer = issuer;
                memory(block).work = {running_agent(), now()[running_agent()]};
                work(block);
            }
        });
}

void commit(bool paired, uint32_t bar, uint16_t blocks)
{
    later_on_tensor_cores(paired, [=] {
        if (!paired) barrier_arrive(bar);
        for (int block = 0; paired && blocks >> block; block++)
            if (blocks >> block & 1) barrier_arrive(in_block(block, bar));
    });
}

const column &read_column(int block, uint32_t address, content expected)
{
    if (state_of(block, address).holds != expected)
        fault("column %u of tensor memory holds no %s", address,
              expected == content::sums ? "sums" : "scales");
    return memory(block).columns[address];
}

column &write_column(int block, uint32_t address, content written)
{
    column_state &state = state_of(block, address);
    require_loaded(state, memory(block).issuer, address);
    state = {written, memory(block).work};
    return memory(block).columns[address];
}

} // namespace fp4_model::sm100
