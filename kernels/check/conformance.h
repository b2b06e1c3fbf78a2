/* The conformance test: every kernel of a device, and its quantizer, against the reference. Both
 * `fp4run selftest` and the test suite run it. */
#ifndef FP4_KERNELS_CHECK_CONFORMANCE_H
#define FP4_KERNELS_CHECK_CONFORMANCE_H

#include "kernels/check/case.h"

enum { FP4_MOST_TALLIES = 16 };

typedef struct {
    const char *name; /* of a kernel, or "quantizer" */
    bool left_out;    /* the caller may set it, and the kernel is then not run */
    int runs, failures;
    double worst_share; /* of the error bound */
    fp4_error first_failure;
} fp4_tally;

typedef struct {
    const fp4_device *device;
    int most_variants; /* of a kernel's other tilings, how many each case tries too */
    int count;
    fp4_tally tallies[FP4_MOST_TALLIES];
} fp4_conformance;

/* Starts a tally for the quantizer, and for each kernel that runs on the device. */
void fp4_conformance_start(fp4_conformance *test, const fp4_device *device, int most_variants);

/* The tally of that name, which must exist. */
fp4_tally *fp4_conformance_tally(fp4_conformance *test, const char *name);

/* Runs one case under each pair of recipes that some kernel is for. Wrong results go into the
 * tallies; the status tells only of failures to run at all. */
fp4_status fp4_conformance_run(fp4_conformance *test, const fp4_case *spec, fp4_error *err);

/* Runs the cases that take a few seconds on any machine. */
fp4_status fp4_conformance_small_tier(fp4_conformance *test, fp4_error *err);

#endif
