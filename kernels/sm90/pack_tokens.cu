/* Quantizes each token once, and writes it in the sm90 layout (layout.h) for every expert that it
 * is routed to. A block takes a token, and a thread one vector of it at a time. Where tokens are
 * few and their source needs only one pass, several blocks share a row. */
#include "kernels/sm90/launchers.h"
#include "kernels/sm90/tokens.h"

namespace
{

constexpr int MOST_THREADS = 256;

struct arguments {
    fp4_operand inputs;
    fp4_row_map rows;
    const fp4_sm90_place *places;
    uint8_t *tokens;
    float *factors;
    uint32_t *flags, *counters;
    int counter_count;
    int chained_spread;  /* the most that a token may have for that */
    unsigned rehearsing; /* blocks */
    fp4_pending pending;
};

/* Where one of a token's copies goes. */
struct destination {
    int64_t line = -1; /* its first k-block's; -1 if there is no such copy */
    int place;         /* its group's rows times 8, plus its place in its tile modulo 8 */
    int row;
};

/* If it gathers, lane i of every warp looks up the token's slot `first` + i. */
template <bool GATHERS>
FP4_DEVICE destination find_destination(const arguments &args, int token, int first, int k_blocks)
{
    const fp4_row_map &rows = args.rows;
    const int slot = first + int(threadIdx.x % FP4_WARP);
    int row = token;
    if (GATHERS)
        row = token >= 0 && slot < rows.top_k ? rows.slot_rows[token * rows.top_k + slot] : -1;
    if (row < 0) return {};
    int g = 0, start = 0, end = int(rows.count);
    if (rows.offsets) g = rows.row_groups[row], start = rows.offsets[g], end = rows.offsets[g + 1];
    const int64_t group =
        args.places ? args.places[g].tokens : int64_t{start} * k_blocks * FP4_SM90_LINE_BYTES;
    return {group + int64_t{row - start} * FP4_SM90_LINE_BYTES,
            (end - start) << 3 | (row - start) % 8, row};
}

/* The tensor scale of one input matrix, from the parts of its range if it has no static one. */
FP4_DEVICE float find_tensor_scale(const fp4_operand &inputs, int index)
{
    if (!inputs.partials) return inputs.scalings[index].tensor.decode;
    return fp4_tensor_scale(FP4_NVFP4, fp4_scanned_amax(inputs, index));
}

/* One block's work. A token below 0 does not exist: it is read as zeros, and not written. */
template <class Path, fp4_token_source SOURCE, bool GATHERS>
struct packer {
    using vector = fp4_token_vector<Path, SOURCE>;
    const arguments &args;
    int token;
    int own = int(blockIdx.y * blockDim.x + threadIdx.x), lanes = int(gridDim.y * blockDim.x);
    int index = token >= 0 && args.inputs.count > 1 ? args.rows.row_groups[token] : 0;
    fp4_matrix matrix = fp4_matrix_in(
        &args.inputs, index ? args.inputs.device_extents[index] : args.inputs.first, index);
    int row = token >= 0 ? token - int(matrix.first_row) : int(matrix.rows);
    int k_blocks = fp4_sm90_padded_k_blocks(Path::PATH, matrix.k);
    int end = 4 * k_blocks + own % FP4_WARP; /* so that a warp's lanes turn alike */

    FP4_DEVICE vector load(int at) const
    {
        vector values;
        values.load(matrix, row, int64_t{at} * Path::VECTOR);
        return values;
    }

    FP4_DEVICE destination find(int first) const
    {
        return find_destination<GATHERS>(args, token, first, k_blocks);
    }

    /* Stores vector `at` of one copy. */
    FP4_DEVICE void store(const fp4_token_line &line, int at, int64_t first, int place) const
    {
        if (first < 0 || at / 4 >= k_blocks) return;
        const int64_t down = int64_t{at / 4} * (place >> 3) * FP4_SM90_LINE_BYTES;
        line.store(args.tokens + first + down, place & 7);
    }

    /* A token may have more slots than a warp has lanes. */
    FP4_DEVICE void scatter(const fp4_token_line &line, int at, destination to, float factor) const
    {
#pragma unroll 1
        for (int first = 0; first < args.rows.top_k; first += FP4_WARP) {
            if (first > 0) to = find(first);
            if (at < FP4_WARP && to.line >= 0) args.factors[to.row] = factor;
#pragma unroll 1
            for (int copy = 0; copy < min(args.rows.top_k - first, FP4_WARP); copy++)
                store(line, at, fp4_shuffle(to.line, copy), fp4_shuffle(to.place, copy));
        }
    }

    FP4_DEVICE void write(fp4_token_line line, int at, destination to, float factor) const
    {
        line.transpose();
        if constexpr (GATHERS) {
            scatter(line, at, to, factor);
        } else {
            if (at == 0 && to.line >= 0) args.factors[token] = factor;
            store(line, at, to.line, to.place);
        }
    }

    FP4_DEVICE void pack_in_two_passes(vector held, destination to, float factor) const
    {
        fp4_extremes extremes;
        extremes.add(held.amax());
#pragma unroll 1
        for (int at = own + lanes; at < end; at += lanes) extremes.add(load(at).amax());
        extremes = fp4_extremes_of_row(extremes, blockDim.x / FP4_WARP);
        const fp4_token_row found = vector::conclude(extremes, factor);
        const bool marked = vector::MAY_BE_WIDE && extremes.range().spread > args.chained_spread;
        if (own == 0 && token >= 0) fp4_raise(args.flags, found.flags);
#pragma unroll 1
        for (int at = own; at < end; at += lanes) {
            fp4_token_line line;
            if (at > own) held = load(at);
            held.encode(found, line.registers);
            write(line, at, to,
                  fp4_float(fp4_bits(found.factor) | (marked ? FP4_UNCHAINED_MARK : 0)));
        }
    }

    FP4_DEVICE void pack_in_one_pass(vector held, destination to, float factor) const
    {
#pragma unroll 1
        for (int at = own; at < end; at += lanes) {
            const vector next = load(at + lanes);
            fp4_token_line line;
            const fp4_token_row found = held.encode_alone(factor, line.registers);
            if (token >= 0) fp4_raise(args.flags, found.flags);
            write(line, at, to, found.factor);
            held = next;
        }
    }

    /* Routing that has ended is read while the previous kernel still runs. */
    FP4_DEVICE void pack() const
    {
        const bool waits = args.pending == FP4_INPUTS_PENDING && token >= 0;
        destination to;
        if (waits) to = find(0), fp4_pdl_wait();
        const vector held = load(own);
        if (!waits) to = find(0);
        float factor = SOURCE == fp4_token_source::nvfp4 && token >= 0
                           ? find_tensor_scale(args.inputs, index)
                           : 1;
        if (args.inputs.converted && token >= 0) factor = fp4_row_factor(&matrix, row);
        if constexpr (vector::NEEDS_ROW)
            pack_in_two_passes(held, to, factor);
        else
            pack_in_one_pass(held, to, factor);
    }
};

/* Tokens go from the last to the first, since the end of what the previous kernel touched is still
 * in L2. A rehearsal without a token brings the code in, while that kernel still runs. The first
 * block holds the GEMM back until there is a schedule. */
template <class Path, fp4_token_source SOURCE, bool GATHERS>
__global__ __launch_bounds__(MOST_THREADS,
                             GATHERS ? 3 : 4) void pack(const __grid_constant__ arguments args)
{
    const bool is_first = blockIdx.x + blockIdx.y == 0;
    if (!is_first || args.pending == FP4_INPUTS_PENDING) fp4_pdl_trigger();
    for (bool rehearses = blockIdx.x < args.rehearsing;; rehearses = false) {
        if (!rehearses && args.pending == FP4_ALL_PENDING) fp4_pdl_wait(), fp4_pdl_trigger();
        const int token = rehearses ? -1 : int(gridDim.x - 1 - blockIdx.x);
        if (rehearses || !args.inputs.used_rows || token < *args.inputs.used_rows)
            packer<Path, SOURCE, GATHERS>{args, token}.pack();
        if (!rehearses) break;
    }
    if (!is_first) return;
    fp4_pdl_wait();
    for (int i = int(threadIdx.x); i < args.counter_count; i += int(blockDim.x))
        args.counters[i] = 0;
}

struct choice {
    void (*kernels[2])(arguments); /* the second gathers */
    bool needs_row;
};

template <class Path, fp4_token_source SOURCE>
constexpr choice CHOICE = {{pack<Path, SOURCE, false>, pack<Path, SOURCE, true>},
                           fp4_token_vector<Path, SOURCE>::NEEDS_ROW};

choice packer_for(fp4_sm90_path path, const fp4_operand &inputs)
{
    using from = fp4_token_source;
    const bool has_codes = fp4_has_codes(&inputs);
    if (path == FP4_SM90_FP16)
        return has_codes ? CHOICE<fp4_path_fp16, from::nvfp4_codes>
                         : CHOICE<fp4_path_fp16, from::nvfp4>;
    if (path == FP4_SM90_FP8) {
        if (has_codes) return CHOICE<fp4_path_e5m2, from::mxfp4_codes>;
        if (inputs.converted) return CHOICE<fp4_path_e4m3, from::values>;
        return inputs.rule == FP4_RULE_MX ? CHOICE<fp4_path_e5m2, from::mxfp4>
                                          : CHOICE<fp4_path_e4m3, from::fp8_token>;
    }
    if (has_codes) return CHOICE<fp4_path_bf16, from::mxfp4_codes>;
    if (inputs.converted || inputs.rule == FP4_RULE_NONE)
        return CHOICE<fp4_path_bf16, from::values>;
    return inputs.rule == FP4_RULE_MX ? CHOICE<fp4_path_bf16, from::mxfp4>
                                      : CHOICE<fp4_path_bf16, from::fp8_token>;
}

fp4_launch_shape shape_of(fp4_sm90_path path, const fp4_call *call, bool needs_row)
{
    const fp4_operand &inputs = call->inputs;
    int64_t k = 0;
    for (int i = 0; i < inputs.count; i++) k = fp4_max(k, fp4_extent_of(&inputs, i).k);
    const int64_t vectors = 4L * fp4_sm90_padded_k_blocks(path, k);
    const int64_t sharing = 4L * call->queue->device->processors / inputs.rows;
    unsigned threads = FP4_WARP;
    while (threads < vectors && threads < (needs_row || sharing ? MOST_THREADS : MOST_THREADS / 2))
        threads *= 2;
    const auto parts =
        unsigned(needs_row ? 1 : fp4_max(fp4_min(sharing, fp4_ceil_div(vectors, threads)), 1));
    return {{unsigned(inputs.rows), parts}, threads};
}

} // namespace

void fp4_sm90_preload_token_packer(fp4_sm90_path path, fp4_queue *queue, const fp4_operand &inputs)
{
    for (const auto kernel : packer_for(path, inputs).kernels) fp4_gpu_preload(queue, kernel);
}

void fp4_sm90_pack_tokens(fp4_sm90_path path, const fp4_call *call)
{
    const fp4_sm90_state &at = *fp4_sm90_state_of(call);
    const auto [kernels, needs_row] = packer_for(path, call->inputs);
    const int processors = call->queue->device->processors;
    const arguments args = {.inputs = call->inputs,
                            .rows = call->groups.rows,
                            .places = fp4_sm90_places(call),
                            .tokens = call->scratch + at.tokens,
                            .factors = reinterpret_cast<float *>(call->scratch + at.token_factors),
                            .flags = call->flags,
                            .counters = reinterpret_cast<uint32_t *>(call->scratch + at.counters),
                            .counter_count = FP4_SM90_COUNTERS(processors),
                            .chained_spread = FP4_SM90_CHAINED_SPREAD - call->problem->facts.spread,
                            .rehearsing =
                                call->needs_schedule && call->pending != FP4_SCHEDULE_PENDING
                                    ? unsigned(processors)
                                    : 0,
                            .pending = call->pending};
    fp4_gpu_launch_pdl(call->queue, "packing the tokens", kernels[call->gathers],
                       shape_of(path, call, needs_row), args);
}
