/* The core of the instruction models: it runs a kernel's own source on the host.
 *
 * Threads are fibers, and clusters of blocks run one at a time, in a seeded order. Within one a
 * seeded scheduler picks among the waves and the queues of asynchronous work, each at its own pace.
 *
 * The compiler reports every load and store of a kernel to touch(). So a model's instructions
 * belong in files of their own, which are not watched, and call touch() for what they access. */
#ifndef FP4_TESTS_MODEL_CORE_MODEL_H
#define FP4_TESTS_MODEL_CORE_MODEL_H

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace fp4_model
{

/* In a cluster, which as a rule is one block. */
constexpr int MOST_BLOCKS = 4, MOST_THREADS = 1536, MOST_WAVES = 48, QUEUES = 16;
constexpr int BARRIERS = 16;
constexpr size_t MOST_SHARED_BYTES = size_t{256} << 10, MOST_ARGUMENT_BYTES = 4096;

struct index3 {
    unsigned x, y, z;
};

struct launch {
    index3 grid, block;
    size_t shared_bytes; /* dynamic */
    int wave_width;
    void (*kernel)(const void *arguments);
    const void *arguments;
    size_t argument_bytes;
    int cluster = 1; /* of blocks that are whole waves, and have only dynamic shared memory */
};

/* ---- For the host ---- */

/* Restarts the sequence that all orders are drawn from. */
void seed(uint64_t value);

/* Runs a grid. Returns the first fault, which ends it, or "". One host thread at a time. */
std::string run(const launch &what);

/* Says that the host has waited, so the next launch overlaps none. */
void end_launches();

/* Device memory, aligned to 256 bytes and full of rubbish. deallocate() refuses any other. */
void *allocate(size_t bytes);
bool deallocate(void *memory);
bool is_device_memory(const void *memory, size_t bytes);

/* ---- For a kernel's threads, and where it makes sense for queued work ---- */

[[gnu::const]] index3 thread_index();
[[gnu::const]] index3 block_index();
[[gnu::const]] index3 block_size();
[[gnu::const]] index3 grid_size();
[[gnu::const]] int lane();
[[gnu::const]] int wave();
int rank(); /* of the block in its cluster */
[[gnu::const]] int cluster_size();
[[gnu::const]] uint8_t *dynamic_shared(int rank = 0); /* aligned to 1024 bytes */
bool has_ended(int rank);

uint64_t random_bits();

/* Ends the launch. The text gains the block and the thread. */
[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char *format, ...);

enum class access : uint8_t { read, write, atomic };

/* Faults with "misaligned" or "out of range". In shared memory it also faults with "missing
 * barrier" unless the access is ordered after those of other waves that it conflicts with, and on
 * a read of what the block has not written. */
void touch(const void *address, size_t bytes, access kind, size_t alignment = 1);
bool is_shared(const void *address);

/* A launch may start while the previous one runs. `is_pending` says whether that one has written
 * near the address, and this thread has not waited for it. */
void await_previous_launch();
bool is_pending(const void *address);
extern int wave_without_wait; /* whose wait does nothing, to plant a mistake; or -1 */

/* Waits for `threads` at barrier `id`; 0 stands for all that have not returned. */
void barrier(int id = 0, int threads = 0);
void cluster_barrier();

/* Lets others run until ready() holds. If nothing can run, that is a "deadlock" naming `what`. */
void wait_until(const char *what, const std::function<bool()> &ready);
void yield();

/* One instruction of `width` neighbouring lanes, a power of two up to the wave's. When all have
 * come with the same `execute`, it is called once, with each lane's `own`. */
void collective(const char *what, int width, void *own, void (*execute)(void *const *lanes));

/* Runs `work` at some later time, after all earlier work of its queue. What it touches is ordered
 * after what the caller has done so far, and before nothing until it calls release(). */
void later(int queue, std::function<void()> work);

/* A synchronization object's memory: whoever acquires it is ordered after all who released it. */
using history = std::array<uint32_t, MOST_WAVES + QUEUES>;
int running_agent(); /* its place in a history */
void release(history &object);
void acquire(const history &object);

/* Called when the cluster's threads and queues have ended. It may fault. */
void at_block_end(std::function<void()> check);

/* Holds `state` until the cluster ends, by a fault too. */
void keep_for_block(std::shared_ptr<void> state);

/* A model's own state, made at its first use in each cluster. */
template <class State>
State &per_block()
{
    static std::weak_ptr<State> kept;
    static State *state;
    if (!kept.expired()) return *state;
    const auto fresh = std::make_shared<State>();
    keep_for_block(fresh);
    kept = fresh;
    return *(state = fresh.get());
}

} // namespace fp4_model

#endif
