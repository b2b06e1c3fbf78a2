/* The types that libfp4run's callers share with all of fp4run. */
#ifndef FP4_QUANT_TYPES_H
#define FP4_QUANT_TYPES_H

typedef enum {
    FP4_OK,
    FP4_ERR_INPUT,  /* a bad argument, or bad data where a call may wait for it */
    FP4_ERR_MEMORY, /* no room on the host or the device; smaller work may still fit */
    FP4_ERR_DISK,   /* only in the program: the result cannot be written */
    FP4_ERR_DEVICE, /* the device faulted or computed a wrong result */
    FP4_STOPPED,    /* only in the program: work was given up on request */
} fp4_status;

/* A call that fails writes the cause here, with a fix where there is one. */
typedef struct {
    char text[1024];
} fp4_error;

typedef enum { FP4_BF16, FP4_FP16, FP4_FP32 } fp4_type;

/* FP4_SWIGLU_CLAMPED is gpt-oss's, which clamps both sides and adds 1 to the up side. */
typedef enum { FP4_SILU, FP4_GELU_TANH, FP4_SWIGLU_CLAMPED } fp4_activation;

/* What a run can find wrong in its data. It ORs these into a word of device memory. */
enum {
    /* A token, or a row of an mlp's middle, has NaN or Inf. */
    FP4_FLAG_NOT_FINITE = 1,
    /* An expert id is neither -1 nor a group's number, and was taken for -1. Or group sizes are
     * negative, or add up to more than the tokens, and were cut to fit. Or an exchange had more
     * tokens or rows than were promised, and the last were left out. */
    FP4_FLAG_BAD_ROUTING = 2,
    /* Tokens are so large or so small that the layer's kernel may have passed its error bound.
     * Weights that are packed with `extreme_inputs` get a kernel for any magnitude. */
    FP4_FLAG_EXTREME = 4,
};

/* What a GPTQ recipe can meet in some matrix's calibration, and what it does then. */
enum {
    FP4_FIT_NO_TOKENS = 1,     /* none, or only zeros: each weight is rounded on its own */
    FP4_FIT_FEW_TOKENS = 2,    /* fewer than k: the Hessian is damped more */
    FP4_FIT_DEAD_CHANNELS = 4, /* a column is always zero: its weights are rounded on their own */
    FP4_FIT_NOT_FACTORED = 8,  /* the factorization failed: as without tokens */
};

#endif
