/* The conformance test, on the back end that a model is linked with. */
#ifndef FP4_TESTS_MODEL_CORE_CONFORMANCE_H
#define FP4_TESTS_MODEL_CORE_CONFORMANCE_H

#include <string>
#include <vector>

#include "kernels/backend.h"
extern "C" {
#include "kernels/check/conformance.h"
}

namespace fp4_model
{

struct conformance {
    std::vector<const fp4_kernel *> rows; /* the back end's `mixed` brings in its quantizer too */
    int variants = 0;                     /* to try in each case, beside a row's own choice */
    uint64_t seed = 1;
    const fp4_case *only = nullptr; /* in place of the small tier */
};

/* Returns the model's fault, or the first wrong result, or that a row never ran, or "". */
std::string first_failure(const conformance &what);

} // namespace fp4_model

#endif
