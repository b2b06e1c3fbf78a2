/* What the stand-in runtime's two files share. */
#ifndef FP4_TESTS_MODEL_CORE_CALLS_H
#define FP4_TESTS_MODEL_CORE_CALLS_H

#include <mutex>

#include "tests/model/core/runtime.h"

namespace fp4_model
{

using status = API(Error_t);

/* Every call that touches the runtime's state, or the model's, holds it. */
extern std::recursive_mutex runtime_lock;

/* The first fault of a kernel. As on a GPU, nothing works after it. */
extern std::string poison;

/* Success if the condition holds and nothing has faulted. An error is also the thread's last. */
status require(bool condition, status otherwise = API(ErrorInvalidValue));

/* Runs all queued work, as freeing memory does. */
void drain_streams();

} // namespace fp4_model

#endif
