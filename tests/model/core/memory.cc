/* Which memory a kernel may access, and the search for races in shared memory.
 *
 * A __shared__ variable is a static one, so shared memory is all of this module's zeroed data.
 * Each of its words remembers its last writer and its last two readers, by agent and time. */
#include <algorithm>
#include <bitset>
#include <cstring>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "tests/model/core/machine.h"

/* From the linker. */
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("hidden")]] const uint8_t __ehdr_start[], __bss_start[], _end[];
// NOLINTEND(bugprone-reserved-identifier)

namespace fp4_model
{

int agent, wave_without_wait = -1;
std::array<history, AGENTS> seen;

namespace
{

struct range {
    uintptr_t start;
    size_t bytes;

    bool holds(const void *address, size_t count) const
    {
        const size_t offset = uintptr_t(address) - start;
        return offset <= bytes && count <= bytes - offset;
    }
};

range between(const void *start, const void *end)
{
    return {uintptr_t(start), uintptr_t(end) - uintptr_t(start)};
}

/* Each is time * AGENTS + agent, or 0. The two readers are different agents. */
struct word_state {
    uint32_t written, read, read_earlier;
};

constexpr size_t GAP = 256;  /* between allocations, so that a stray access lands in none */
constexpr size_t PAGE = 256; /* to which the parts of a workspace are aligned */

std::map<uintptr_t, size_t, std::greater<>> allocations;
std::array<range, 4> recent;
std::unordered_set<uintptr_t> written, pending; /* pages, by this launch and by the previous one */
uintptr_t last_written;
alignas(1024) std::array<uint8_t, MOST_BLOCKS * MOST_SHARED_BYTES> dynamic;
size_t dynamic_size; /* of each block */
std::vector<word_state> words;
size_t first_used = SIZE_MAX, last_used;

[[noreturn]] void report_race(const char *now, const char *before, uint32_t stamp)
{
    const int other = int(stamp % AGENTS);
    fault("missing barrier: a %s of shared memory races with a %s by %s %d", now, before,
          other < MOST_WAVES ? "wave" : "queue", other % MOST_WAVES);
}

uint32_t stamp_of_now()
{
    return seen[agent][agent] * AGENTS + agent;
}

bool is_past(uint32_t stamp)
{
    return stamp / AGENTS <= seen[agent][stamp % AGENTS];
}

void read_word(word_state &word, uint32_t now)
{
    if (word.read == now) return;
    if (!word.written) fault("missing barrier: a read of shared memory that nothing has written");
    if (!is_past(word.written)) report_race("read", "write", word.written);
    if (word.read % AGENTS != now % AGENTS) word.read_earlier = word.read;
    word.read = now;
}

/* Two waves may well write different bytes of a word. */
void write_word(word_state &word, uint32_t now, bool whole)
{
    if (whole && !is_past(word.written)) report_race("write", "write", word.written);
    for (const uint32_t read : {word.read, word.read_earlier})
        if (!is_past(read)) report_race("write", "read", read);
    word = {now, 0, 0};
}

void touch_shared(const void *address, size_t bytes, access kind)
{
    const uintptr_t at = uintptr_t(address), base = uintptr_t(__bss_start) / 4;
    const size_t end = at + bytes - 1 - uintptr_t(dynamic.data());
    if (end < dynamic.size() && end % MOST_SHARED_BYTES >= dynamic_size)
        fault("out of range: byte %zu of dynamic shared memory", end % MOST_SHARED_BYTES);
    const size_t first = at / 4 - base, last = (at + bytes - 1) / 4 - base;
    const uint32_t now = stamp_of_now();
    if (kind == access::read)
        for (size_t i = first; i <= last; i++) read_word(words[i], now);
    if (kind != access::write) return;
    first_used = std::min(first_used, first);
    last_used = std::max(last_used, last);
    for (size_t i = first; i <= last; i++) write_word(words[i], now, bytes >= 4);
}

/* Most reads are of shared memory that a lane of the same wave has just read. */
template <size_t BYTES>
bool is_repeated_read(const void *address)
{
    const size_t first = uintptr_t(address) / 4 - uintptr_t(__bss_start) / 4;
    if (first < first_used || first + BYTES / 4 > last_used) return false;
    for (size_t i = 0; i < (BYTES + 3) / 4; i++)
        if (words[first + i].read != stamp_of_now()) return false;
    return true;
}

void note_write(const void *address)
{
    const uintptr_t page = uintptr_t(address) / PAGE;
    if (std::exchange(last_written, page) != page) written.insert(page);
}

struct waited_threads : std::bitset<MOST_THREADS> {
};

[[gnu::noinline, gnu::flatten]] void watch(const void *address, size_t bytes, access kind)
{
    if (is_private(__builtin_frame_address(0))) touch(address, bytes, kind);
}

} // namespace

void *allocate(size_t bytes)
{
    void *memory = aligned_alloc(GAP, (bytes / GAP + 2) * GAP);
    if (!memory) return nullptr;
    allocations[uintptr_t(memory)] = bytes;
    return memset(memory, 0xFE, bytes);
}

bool deallocate(void *memory)
{
    if (!allocations.erase(uintptr_t(memory))) return false;
    recent = {};
    free(memory);
    return true;
}

bool is_device_memory(const void *memory, size_t bytes)
{
    static size_t misses;
    for (const range &known : recent)
        if (known.holds(memory, bytes)) return true;
    const auto below = allocations.lower_bound(uintptr_t(memory));
    if (below == allocations.end()) return false;
    return (recent[misses++ % recent.size()] = {below->first, below->second}).holds(memory, bytes);
}

uint8_t *dynamic_shared(int rank)
{
    return &dynamic[rank * MOST_SHARED_BYTES];
}

bool is_shared(const void *address)
{
    return between(__bss_start, _end).holds(address, 1);
}

void reset_shared_memory(size_t dynamic_bytes)
{
    words.resize(between(__bss_start, _end).bytes / 4 + 2);
    for (size_t i = first_used; i <= last_used; i++) words[i] = {};
    first_used = SIZE_MAX, last_used = 0;
    dynamic_size = dynamic_bytes;
    seen = {};
    for (int i = 0; i < AGENTS; i++) seen[i][i] = 1;
}

void touch(const void *address, size_t bytes, access kind, size_t alignment)
{
    if (uintptr_t(address) & (alignment - 1))
        fault("misaligned: %zu bytes at %p, which need %zu", bytes, address, alignment);
    if (bytes == 0 || is_private(address)) return;
    if (between(__bss_start, _end).holds(address, bytes)) return touch_shared(address, bytes, kind);
    if (is_device_memory(address, bytes))
        return kind == access::read ? void() : note_write(address);
    const range constants = between(__ehdr_start, __bss_start);
    if (kind == access::read && constants.holds(address, bytes)) return;
    fault("out of range: a %s of %zu bytes at %p", kind == access::read ? "read" : "write", bytes,
          address);
}

void start_launch()
{
    pending = std::exchange(written, {});
    last_written = 0;
}

void end_launches()
{
    written.clear();
}

void await_previous_launch()
{
    if (wave() != wave_without_wait) per_block<waited_threads>().set(cluster_thread());
}

bool is_pending(const void *address)
{
    return !per_block<waited_threads>()[cluster_thread()] &&
           pending.contains(uintptr_t(address) / PAGE);
}

int running_agent()
{
    return agent;
}

void release(history &object)
{
    merge(object, seen[agent]);
    seen[agent][agent]++;
}

void acquire(const history &object)
{
    merge(seen[agent], object);
}

} // namespace fp4_model

/* Kernels are compiled with -fsanitize=thread,alignment, but linked with these in place of the
 * sanitizers' libraries. Host code in the same files is told apart by its stack. */
// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage)

#define HOOKS(suffix, bytes, is_known)                                                             \
    extern "C" void __tsan_read##suffix(const void *address, size_t size)                          \
    {                                                                                              \
        if (!(is_known)) fp4_model::watch(address, bytes, fp4_model::access::read);                \
    }                                                                                              \
    extern "C" void __tsan_write##suffix(const void *address, size_t size)                         \
    {                                                                                              \
        fp4_model::watch(address, bytes, fp4_model::access::write);                                \
    }
#define SIZED_HOOKS(bytes) HOOKS(bytes, bytes, fp4_model::is_repeated_read<bytes>(address))
// clang-format off
SIZED_HOOKS(1) SIZED_HOOKS(2) SIZED_HOOKS(4) SIZED_HOOKS(8) SIZED_HOOKS(16)
HOOKS(_range, size, false)
extern "C" void __tsan_init() {}
extern "C" void __tsan_vptr_update(void *, void *) {}
// clang-format on

extern "C" uint8_t __tsan_atomic8_load(const uint8_t *guard_of_a_static, int)
{
    return __atomic_load_n(guard_of_a_static, __ATOMIC_SEQ_CST);
}

struct source_place {
    const char *file;
    unsigned line;
};

extern "C" void __ubsan_handle_type_mismatch_v1(const source_place *place, const void *address)
{
    if (!fp4_model::is_private(__builtin_frame_address(0))) abort();
    fp4_model::fault("misaligned: %p at %s:%u", address, place->file, place->line);
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage)
