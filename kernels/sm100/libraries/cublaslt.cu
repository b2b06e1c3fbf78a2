/* cublaslt_single and cublaslt_loop: cuBLASLt's NVFP4 product. It has no grouped form, so several
 * groups are a launch each; that is a row of its own, which comes after our grouped kernel.
 *
 * The library is opened on first use. It is column-major, so it is asked for W * X^T. */
#include <cublasLt.h>
#include <dlfcn.h>
#include <mutex>
#include <stdio.h>
#include <string>

#include "kernels/gpu/runtime.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/libraries/row.h"

namespace
{

constexpr uint64_t WORKSPACE_BYTES = 32 << 20;
constexpr uint32_t OUTPUT_ALIGNMENT = 16;
constexpr int STORE_COLUMNS = 8;

void *library()
{
    static void *const opened =
        dlopen(("libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str(), RTLD_LAZY);
    return opened;
}

template <class Function, class... Arguments>
cublasStatus_t call_library(const char *name, Arguments... arguments)
{
    auto *function = reinterpret_cast<Function *>(library() ? dlsym(library(), name) : nullptr);
    return function ? function(arguments...) : CUBLAS_STATUS_NOT_INITIALIZED;
}

#define LT(name, ...) call_library<decltype(cublasLt##name)>("cublasLt" #name, __VA_ARGS__)

/* The process keeps one for each device. */
cublasLtHandle_t handle(const fp4_device *device)
{
    constexpr int MOST_DEVICES = 64;
    static std::once_flag once[MOST_DEVICES];
    static cublasLtHandle_t made[MOST_DEVICES];
    const int index = device->index;
    if (index >= MOST_DEVICES) return nullptr;
    std::call_once(once[index], [&] {
        if (cudaSetDevice(index) || LT(Create, &made[index])) made[index] = nullptr;
    });
    return made[index];
}

/* One group in the library's terms. It needs no freeing. */
struct description {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weights, tokens, output;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS; /* the first failure */

    void check(cublasStatus_t result) { status = status ? status : result; }

    template <class T>
    void set(cublasLtMatmulDescAttributes_t attribute, T value)
    {
        const void *bytes = static_cast<const void *>(&value);
        check(LT(MatmulDescSetAttribute, &operation, attribute, bytes, sizeof value));
    }

    void shape(cublasLtMatrixLayoutOpaque_t &matrix, cudaDataType type, int64_t rows,
               int64_t columns)
    {
        check(LT(MatrixLayoutInit_internal, &matrix, sizeof matrix, type, rows, columns, rows));
    }

    description(const fp4_group &group, fp4_type type, const void *weight_scales,
                const void *token_scales)
    {
        constexpr cudaDataType TYPES[] = {CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
        constexpr int32_t BLOCKS_OF_16 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
        const int64_t k = int64_t{fp4_bw_steps(group.k)} * FP4_BW_STEP;
        check(LT(MatmulDescInit_internal, &operation, sizeof operation, CUBLAS_COMPUTE_32F,
                 CUDA_R_32F));
        set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
        set(CUBLASLT_MATMUL_DESC_POINTER_MODE, int32_t{CUBLASLT_POINTER_MODE_DEVICE});
        set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, BLOCKS_OF_16);
        set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, BLOCKS_OF_16);
        set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, weight_scales);
        set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, token_scales);
        shape(weights, CUDA_R_4F_E2M1, k, group.n);
        shape(tokens, CUDA_R_4F_E2M1, k, group.m);
        shape(output, TYPES[type], group.n, group.m);
    }
};

/* The library's first choice among those that keep their sums in fp32. It times nothing. */
bool choose(const fp4_device *device, const fp4_group &group, fp4_type type,
            cublasLtMatmulAlgo_t *algorithm)
{
    alignas(256) static const uint8_t stand_in[1] = {}; /* only its alignment is looked at */
    description all(group, type, stand_in, stand_in);
    cublasLtMatmulPreferenceOpaque_t wishes;
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        all.check(LT(MatmulPreferenceSetAttribute, &wishes, attribute, &value, sizeof value));
    };
    all.check(LT(MatmulPreferenceInit_internal, &wishes, sizeof wishes));
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES);
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, OUTPUT_ALIGNMENT);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, OUTPUT_ALIGNMENT);
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    if (!all.status)
        all.check(LT(MatmulAlgoGetHeuristic, handle(device), &all.operation, &all.weights,
                     &all.tokens, &all.output, &all.output, &wishes, 1, &best, &found));
    *algorithm = best.algo;
    return !all.status && found > 0;
}

template <bool LOOP>
const char *refuses(const fp4_device *device, const fp4_problem *problem)
{
    if (const char *why = fp4_sm100_refuses(device, problem)) return why;
    if (!library()) return "libcublasLt is not on the library path";
    if (!problem) return nullptr;
    if (LOOP != (problem->group_count > 1))
        return LOOP ? "it is for several groups" : "it is for one group";
    if (problem->weights.format != FP4_NVFP4) return "it does only NVFP4";
    if (problem->sides != 1) return "it does no dual products";
    if (!handle(device)) return "cuBLASLt did not start";
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group &group = problem->groups[g];
        cublasLtMatmulAlgo_t algorithm;
        if (group.n % STORE_COLUMNS) return "it needs N to be a multiple of 8";
        if (group.m > 0 && group.n > 0 && !choose(device, group, problem->output_type, &algorithm))
            return "cuBLASLt has no kernel for a group's shape and output type";
    }
    return nullptr;
}

struct product {
    fp4_sm100_part part;
    fp4_sm100_row_block tokens, weights; /* the first of each */
    cublasLtMatmulAlgo_t algorithm;
};

/* The products follow it. */
struct plan_state {
    fp4_sm100_lists lists;
    int64_t count, workspace_at;

    product *products() { return reinterpret_cast<product *>(this + 1); }
};

void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    fp4_sm100_layout layout = fp4_sm100_lay_out(problem);
    auto *state = fp4_sm100_new_state<plan_state>(out, layout.part_count * sizeof(product));
    const fp4_sm100_lists lists =
        fp4_sm100_start_plan(&layout, sizeof(float), out); /* a zero for beta */
    if (state)
        *state = {lists, layout.part_count, fp4_take_room(&out->scratch_bytes, WORKSPACE_BYTES)};
    for (int i = 0; state && i < layout.part_count; i++) {
        const fp4_sm100_part &part = layout.parts[i];
        product &own = state->products()[i];
        own = {part, layout.inputs.row_blocks[part.tokens],
               layout.weights.row_blocks[part.weights]};
        choose(queue->device, part.group, problem->output_type,
               &own.algorithm); /* as refuses() did */
    }
    fp4_sm100_layout_free(&layout);
    snprintf(out->tiling, sizeof out->tiling, "the library's choice");
    fp4_sm100_preload_quantizer(queue, problem);
}

cublasStatus_t multiply_one(const fp4_call *call, const product &own, const plan_state &state)
{
    const fp4_type type = call->problem->output_type;
    const auto *factors =
        reinterpret_cast<const fp4_sm100_factors *>(call->scratch + state.lists.factors_at);
    void *output = static_cast<char *>(call->output) + own.part.group.output * fp4_type_size(type);
    description all(own.part.group, type, call->weights + own.weights.scales,
                    call->scratch + own.tokens.scales);
    if (all.status) return all.status;
    call->queue->launches++;
    return LT(Matmul, handle(call->queue->device), &all.operation, factors + own.part.index,
              call->weights + own.weights.codes, &all.weights, call->scratch + own.tokens.codes,
              &all.tokens, call->table, output, &all.output, output, &all.output, &own.algorithm,
              call->scratch + state.workspace_at, WORKSPACE_BYTES, fp4_stream_of(call->queue));
}

void multiply(const fp4_call *call)
{
    auto &state = *static_cast<plan_state *>(call->plan.state);
    fp4_error &failure = call->queue->failure;
    for (int64_t i = 0; i < state.count && !failure.text[0]; i++)
        if (const cublasStatus_t status = multiply_one(call, state.products()[i], state))
            fp4_error_set(&failure, "cuBLASLt failed on %s with status %d",
                          call->queue->device->uuid, int(status));
}

} // namespace

const fp4_kernel fp4_cublaslt_single =
    fp4_sm100_kernel("cublaslt_single", refuses<false>, plan, multiply);
const fp4_kernel fp4_cublaslt_loop =
    fp4_sm100_kernel("cublaslt_loop", refuses<true>, plan, multiply);
