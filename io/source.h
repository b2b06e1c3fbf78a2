/* Where tensors come from. Every kind of source gives bf16, whatever it stores. */
#ifndef FP4_IO_SOURCE_H
#define FP4_IO_SOURCE_H

#include "io/dims.h"
#include "quant/error.h"

typedef struct fp4_source fp4_source;

typedef enum {
    FP4_STORED_BF16,
    FP4_STORED_BITS, /* two bytes of no stated type, which are taken for bf16 */
    FP4_STORED_FP16,
    FP4_STORED_FP32,
    FP4_STORED_FP64,
    FP4_STORED_NVFP4, /* already quantized; its shape is that of its values */
    FP4_STORED_MXFP4,
    FP4_STORED_INTEGER, /* only if that was asked for */
} fp4_stored;

typedef struct {
    fp4_source *source;
    char *name;
    fp4_dims dims;
    fp4_stored stored;
    bool swapped;    /* its bytes are in the other order */
    double missing;  /* unless 0: the fp32 or fp64 value that stands for none, and reads as NaN */
    bool concurrent; /* any number of threads may read it; otherwise only one may use its source */
    int64_t offset;  /* in the file, if it is concurrent */
    uint64_t key;    /* of random data; the caller sets it */
    uint64_t file_bytes, file_time_ns; /* summed, if its data is in several files */
} fp4_tensor;

/* A kind of source begins with this. */
struct fp4_source {
    const char *path; /* for messages */
    /* Fills in a tensor that has its source and name. */
    fp4_status (*describe)(fp4_tensor *tensor, bool integers, fp4_error *err);
    /* `count` elements in row-major order, from the `first`. */
    fp4_status (*read)(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                       fp4_error *err);
    /* These three read a whole tensor, on one thread. The first rounds nothing but fp64. */
    fp4_status (*read_fp32)(const fp4_tensor *tensor, float *out, fp4_error *err);
    /* Of a quantized tensor: its own bytes, row by row as quant/reference.h lays a row out, and
     * what each [N, K] matrix is multiplied by. read() gives its values, rounded to bf16. */
    fp4_status (*read_quantized)(const fp4_tensor *tensor, uint8_t *codes, uint8_t *scales,
                                 float *tensor_scales, fp4_error *err);
    fp4_status (*read_integers)(const fp4_tensor *tensor, int64_t *out, fp4_error *err);
    void (*close)(fp4_source *source);
};

/* Opens an HDF5 file, a safetensors file or a checkpoint folder, whichever `path` holds. On FP4_OK
 * the caller closes *source, after its last use of the source's tensors. */
fp4_status fp4_source_open(const char *path, fp4_source **source, fp4_error *err);

/* Likewise, for HDF5 only. */
fp4_status fp4_hdf5_source(const char *path, fp4_source **source, fp4_error *err);

/* N(0,1) data. A tensor's name is its shape, as in "8x4096". It needs no closing. */
fp4_source *fp4_random_source(void);

/* Looks a tensor of floats, or of integers, up without reading it. Free its name either way. */
fp4_status fp4_tensor_find(fp4_source *source, const char *name, bool integers, fp4_tensor *tensor,
                           fp4_error *err);

int fp4_stored_size(fp4_stored stored); /* 0 if it is quantized */
const char *fp4_stored_name(fp4_stored stored);

/* To nearest even, in one rounding. */
fp4_bf16 fp4_double_to_bf16(double x);

/* Rounds a tensor's stored floats to bf16. `raw` is overwritten, and for 2-byte types may be `out`.
 */
void fp4_stored_to_bf16(const fp4_tensor *tensor, void *raw, int64_t count, fp4_bf16 *out);

/* Likewise to fp32; `raw` is not `out`. */
void fp4_stored_to_fp32(const fp4_tensor *tensor, void *raw, int64_t count, float *out);

#endif
