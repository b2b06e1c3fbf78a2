/* What the core's own files share. */
#ifndef FP4_TESTS_MODEL_CORE_MACHINE_H
#define FP4_TESTS_MODEL_CORE_MACHINE_H

#include "tests/model/core/model.h"

namespace fp4_model
{

constexpr int AGENTS = MOST_WAVES + QUEUES; /* the waves, and then the queues */
constexpr size_t STACK_BYTES = size_t{256} << 10;

/* The kernel's arguments and its threads' stacks, which any thread may access. */
constexpr size_t PRIVATE_BYTES = (MOST_THREADS + 1) * STACK_BYTES;
extern uint8_t *private_memory;

inline bool is_private(const void *address)
{
    return uintptr_t(address) - uintptr_t(private_memory) < PRIVATE_BYTES;
}

/* Who is running, and for each agent how far it has seen every other one get. */
extern int agent;
extern std::array<history, AGENTS> seen;

/* Forgets all that was in shared memory, and all order among the agents. */
void reset_shared_memory(size_t dynamic_bytes);

inline void merge(history &into, const history &from)
{
    for (int i = 0; i < AGENTS; i++) into[i] = into[i] > from[i] ? into[i] : from[i];
}

/* The running thread's number in its cluster. */
int cluster_thread();

/* What the last launch has written becomes pending. */
void start_launch();

} // namespace fp4_model

#endif
