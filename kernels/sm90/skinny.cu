/* The sm90 GEMM for few tokens, in one launch. Separate launches for routing, the schedule and the
 * tokens would take as long as all of such a GEMM does.
 *
 * Blocks  one for each n-block, and each 8 or 16 tokens of one group or each slot of routed
 *         tokens. An expert's first slot takes the others along, whose blocks then end at once.
 * Warps   8 streams the weights through a ring. 0-7 quantize the block's tokens, then multiply.
 * Tokens  all of K is in shared memory, with only as many lines in a k-block as there can be
 *         tokens. wgmma reads on into the next k-block's, for sums that are dropped.
 *
 *   shared memory: | front | tokens | stages of two units | */
#include "kernels/sm90/fragments.h"
#include "kernels/sm90/launchers.h"
#include "kernels/sm90/wide_tokens.h"

namespace
{

constexpr int WARPS = FP4_SM90_CONSUMERS / FP4_WARP, THREADS = FP4_SM90_CONSUMERS + FP4_WARP;
constexpr int WIDEST = 16, ROWS = FP4_SM90_SKINNY_ROWS;

struct arguments {
    fp4_matrix inputs;
    fp4_router router; /* has ids if the tokens are routed */
    const uint8_t *weights;
    int64_t group_bytes;
    fp4_sm90_output output;
    fp4_scale_decoder scales;
    uint32_t *flags;
    fp4_sm90_skinny_memory memory;
    int n, output_stride, width, k_blocks;
    bool has_static_scale, gathers, replaces_router;
};

struct shared_front {
    uint64_t barriers[FP4_SM90_MOST_STAGES][2], has_parameters; /* full, and empty */
    uint32_t largest[ROWS], negated_least[ROWS];                /* of each row of the input */
    int sources[WIDEST];                                        /* each token's row of it */
    fp4_tile_factors factors;
    fp4_staging staging[2];
};
static_assert(sizeof(shared_front) <= FP4_SM90_SKINNY_FRONT_BYTES);

FP4_DEVICE shared_front &front()
{
    return *reinterpret_cast<shared_front *>(fp4_shared_memory());
}

/* A block's rows of the output. */
struct tile {
    int group, first_row, count;
    int input_rows; /* that count toward a tensor scale */
};

FP4_DEVICE tile dense_tile(const arguments &args)
{
    const int first = int(blockIdx.y) * args.width, rows = int(args.inputs.rows);
    if (threadIdx.x < WIDEST) front().sources[threadIdx.x] = first + int(threadIdx.x);
    return {0, first, min(args.width, rows - first), rows};
}

/* Each warp works it out alone, with two slots to a lane. Rows are as the router sorts them. */
FP4_DEVICE tile routed_tile(const arguments &args)
{
    const fp4_router &router = args.router;
    const int own = int(blockIdx.y), lane = int(threadIdx.x % FP4_WARP),
              slots = int(router.rows.count);
    const int64_t id = fp4_expert_id(&router, own);
    uint64_t same = 0;
    int before = 0, used = 0;
#pragma unroll
    for (int first = 0; first < ROWS; first += FP4_WARP) {
        const int64_t other = first + lane < slots ? fp4_expert_id(&router, first + lane) : -1;
        same |= uint64_t{fp4_ballot(other == id)} << first;
        before += __popc(fp4_ballot(other >= 0 && other < id));
        used += __popc(fp4_ballot(fp4_is_expert(&router, other)));
    }
    const uint64_t later = same >> own;
    const int earlier = __popcll(same) - __popcll(later), pitch = args.memory.pitch;
    const bool exists = fp4_is_expert(&router, id);
    if (args.replaces_router && blockIdx.x == 0 && threadIdx.x == 0) {
        router.rows.slot_rows[own] = exists ? before + earlier : -1;
        if (!exists && id != -1) fp4_raise(args.flags, FP4_FLAG_BAD_ROUTING);
    }
    const int step = int(threadIdx.x),
              token = step < ROWS ? __popcll(later & ((uint64_t{1} << step) - 1)) : pitch;
    if (token < pitch && later >> step & 1)
        front().sources[token] =
            args.gathers ? (own + step) / router.rows.top_k : before + earlier + token;
    const int count = exists && earlier % pitch == 0 ? min(__popcll(later), pitch) : 0;
    return {int(id), before + earlier, count, args.gathers ? int(args.inputs.rows) : used};
}

template <class Path, fp4_token_source SOURCE>
struct skinny {
    using vector = fp4_token_vector<Path, SOURCE>;
    using accumulators = fp4_accumulators<WIDEST, false>;
    static constexpr int STAGE_BYTES = 2 * FP4_SM90_UNIT_BYTES(Path::PATH);

    const arguments &args;
    tile own;
    int thread = int(threadIdx.x), warp = thread / FP4_WARP, lane = thread % FP4_WARP;
    unsigned segments = (args.k_blocks + 7) / 8; /* of a row, which a warp takes at a time */

    FP4_DEVICE uint8_t *tokens() const { return fp4_shared_memory() + FP4_SM90_SKINNY_FRONT_BYTES; }
    FP4_DEVICE uint32_t stage(int i) const
    {
        return fp4_shared_address(tokens()) + args.memory.token_bytes + i * STAGE_BYTES;
    }
    FP4_DEVICE uint32_t barrier(int i, int which) const
    {
        return fp4_shared_address(&front().barriers[i][which]);
    }

    /* Of an n-block of the group, or after the last of the rows' parameters. */
    FP4_DEVICE const uint8_t *weights(unsigned n_block) const
    {
        return args.weights + own.group * args.group_bytes +
               int64_t{n_block} * (args.k_blocks / 2) * STAGE_BYTES;
    }

    FP4_DEVICE void stream_weights() const
    {
        const uint32_t has_parameters = fp4_shared_address(&front().has_parameters);
        const uint8_t *from = weights(blockIdx.x);
        const uint64_t policy = fp4_l2_policy(args.router.ids);
#pragma unroll 1
        for (int done = 0, slot = 0, phase = 1; done < args.k_blocks;
             done += 2, from += STAGE_BYTES) {
            fp4_mbar_wait(barrier(slot, 1), phase);
            fp4_mbar_expect(barrier(slot, 0), STAGE_BYTES);
            fp4_bulk_copy(stage(slot), from, STAGE_BYTES, barrier(slot, 0), policy);
            if (++slot == args.memory.stages) slot = 0, phase ^= 1;
            if (done > 0) continue;
            fp4_mbar_expect(has_parameters, FP4_SM90_PARAMETER_BYTES);
            fp4_bulk_copy(fp4_shared_address(front().factors.parameters),
                          weights(gridDim.x) + blockIdx.x * FP4_SM90_PARAMETER_BYTES,
                          FP4_SM90_PARAMETER_BYTES, has_parameters);
        }
    }

    FP4_DEVICE vector load(int row, unsigned segment) const
    {
        vector values;
        values.load(args.inputs, row, (segment * FP4_WARP + lane) * Path::VECTOR);
        return values;
    }

    /* A segment of one of the block's tokens, or zeros beyond the last. */
    FP4_DEVICE vector load_item(unsigned item) const
    {
        const int token = int(item / segments);
        return load(token < own.count ? front().sources[token] : ROWS, item % segments);
    }

    FP4_DEVICE void note_extremes(int row, const vector &values) const
    {
        fp4_extremes found;
        found.add(values.amax());
        found.spread_over_warp();
        if (lane == 0) atomicMax(&front().largest[row], found.largest);
        if (lane == 1 && vector::MAY_BE_WIDE)
            atomicMax(&front().negated_least[row], found.negated_least);
    }

    FP4_DEVICE float find_tensor_scale() const
    {
        constexpr int IN_FLIGHT = 4;
        if (args.has_static_scale) return args.inputs.scaling->tensor.decode;
        const unsigned items = own.input_rows * segments;
#pragma unroll 1
        for (unsigned first = warp; first < items; first += IN_FLIGHT * WARPS) {
            vector values[IN_FLIGHT];
            int rows[IN_FLIGHT] = {};
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const unsigned item = first + i * WARPS;
                if (item >= items) break;
                rows[i] = int((float(item) + 0.5f) * (1 / float(segments)));
                values[i] = load(rows[i], item - rows[i] * segments);
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (first + i * WARPS < items) note_extremes(rows[i], values[i]);
        }
        fp4_consumers_sync();
        const uint32_t a = front().largest[lane], b = front().largest[lane + FP4_WARP];
        const uint32_t amax = max(a < FP4_BF16_INF ? a : 0, b < FP4_BF16_INF ? b : 0);
        return fp4_tensor_scale(FP4_NVFP4, fp4_from_bf16(fp4_warp_max(amax)));
    }

    FP4_DEVICE void write_item(unsigned item, const vector &values, float tensor_scale) const
    {
        const int token = int(item / segments), k_block = int(item % segments) * 8 + lane / 4;
        fp4_token_line line;
        fp4_token_row found;
        if constexpr (vector::NEEDS_ROW) {
            found = vector::conclude({front().largest[token], front().negated_least[token]}, 1);
            values.encode(found, line.registers);
        } else {
            found = values.encode_alone(tensor_scale, line.registers);
        }
        if (k_block == 0 && lane == 0) front().factors.tokens[token] = found.factor;
        if (blockIdx.x == 0) fp4_raise(args.flags, found.flags);
        line.transpose();
        const int at = k_block * args.memory.pitch + token;
        if (k_block < args.k_blocks) line.store(tokens() + at * FP4_SM90_LINE_BYTES, at % 8);
    }

    FP4_DEVICE void quantize_tokens() const
    {
        const unsigned items = own.count * segments;
        vector values = load_item(warp);
        const float tensor_scale = SOURCE == fp4_token_source::nvfp4 ? find_tensor_scale() : 1;
        if constexpr (vector::NEEDS_ROW) {
#pragma unroll 1
            for (unsigned item = warp; item < items; item += WARPS)
                note_extremes(int(item / segments), item < WARPS ? values : load_item(item));
            fp4_consumers_sync();
        }
#pragma unroll 1
        for (unsigned item = warp; item < items; item += WARPS) {
            const vector next = item + WARPS < items ? load_item(item + WARPS) : values;
            write_item(item, values, tensor_scale);
            values = next;
        }
        if (thread >= own.count && thread < FP4_BATCH) front().factors.tokens[thread] = NAN;
        fp4_fence_async_proxy();
        fp4_consumers_sync();
    }

    /* Each k-block has sums of its own, which suits the FP8 path, and lets two run at once. */
    template <int WIDTH>
    FP4_DEVICE void multiply(float *sums) const
    {
        const int step = args.memory.pitch * FP4_SM90_LINE_BYTES / 16;
        uint64_t descriptor = fp4_wgmma_descriptor(fp4_shared_address(tokens()));
#pragma unroll 1
        for (int done = 0, slot = 0, phase = 0; done < args.k_blocks;
             done += 2, descriptor += 2 * step) {
            fp4_share<Path> shares[2];
            fp4_fragments<Path> decoded[2];
            float k_blocks[2][WIDTH / 2];
            fp4_mbar_wait(barrier(slot, 0), phase);
#pragma unroll
            for (int i = 0; i < 2; i++) shares[i].load(stage(slot) + i * STAGE_BYTES / 2, thread);
#pragma unroll
            for (int i = 0; i < 2; i++) decoded[i].decode(shares[i], args.scales);
#pragma unroll
            for (int i = 0; i < 2; i++)
                decoded[i].template multiply<WIDTH, 0>(k_blocks[i], descriptor + i * step);
            fp4_wgmma_wait<0>();
            fp4_mbar_arrive_if(true, barrier(slot, 1));
#pragma unroll
            for (int i = 0; i < 2; i++) fp4_promote<WIDTH / 2>(sums, k_blocks[i]);
            if (++slot == args.memory.stages) slot = 0, phase ^= 1;
        }
    }

    FP4_DEVICE void multiply_and_store() const
    {
        const float *factors = front().factors.tokens;
        accumulators sums = {};
        args.width == 8 ? multiply<8>(sums.panel[0]) : multiply<WIDEST>(sums.panel[0]);
        if constexpr (vector::MAY_BE_WIDE)
            if (fp4_ballot(factors[lane] < 0))
                fp4_redo_wide_tokens({weights(blockIdx.x), tokens(), 0,
                                      args.memory.pitch * FP4_SM90_LINE_BYTES, args.memory.pitch,
                                      args.k_blocks, own.count},
                                     factors, thread, sums);
        const int column = int(blockIdx.x) * FP4_SM90_N_BLOCK >> (args.output.sides - 1);
        const fp4_output_tile where = {int64_t{own.first_row} * args.output_stride + column,
                                       args.output_stride, own.count, args.n - column};
        int turn = 0;
        fp4_mbar_wait(fp4_shared_address(&front().has_parameters), 0);
        fp4_store_tile(args.output, where, thread, sums, front().factors,
                       front().staging[thread / 128], turn);
    }
};

/* Weights stream in before the previous kernel has ended, unless that may be what sets the ids. An
 * mlp's second GEMM knows them to be set, since the first starts it only after its own wait. */
template <class Path, fp4_token_source SOURCE>
__global__ __launch_bounds__(THREADS, 2) void multiply(const __grid_constant__ arguments args)
{
    if (threadIdx.x < 2 * FP4_SM90_MOST_STAGES) {
        fp4_mbar_init(fp4_shared_address(&front().barriers[threadIdx.x / 2][threadIdx.x % 2]),
                      threadIdx.x % 2 ? FP4_SM90_CONSUMERS : 1);
        if (threadIdx.x == 0) fp4_mbar_init(fp4_shared_address(&front().has_parameters), 1);
        fp4_mbar_publish();
    }
    if (threadIdx.x < ROWS) front().largest[threadIdx.x] = front().negated_least[threadIdx.x] = 0;
    if (args.gathers || args.inputs.k == 0) fp4_pdl_wait(), fp4_pdl_trigger();
    const skinny<Path, SOURCE> block = {args,
                                        args.router.ids ? routed_tile(args) : dense_tile(args)};
    __syncthreads();
    if (threadIdx.x == FP4_SM90_CONSUMERS && block.own.count > 0) block.stream_weights();
    if (threadIdx.x >= FP4_SM90_CONSUMERS) return;
    fp4_pdl_wait();
    fp4_pdl_trigger();
    if (block.own.count == 0) return;
    block.quantize_tokens();
    block.multiply_and_store();
}

auto kernel_for(fp4_sm90_path path, fp4_rule rule)
{
    using from = fp4_token_source;
    if (path == FP4_SM90_FP8)
        return rule == FP4_RULE_MX ? multiply<fp4_path_e5m2, from::mxfp4>
                                   : multiply<fp4_path_e4m3, from::fp8_token>;
    return path == FP4_SM90_FP16 ? multiply<fp4_path_fp16, from::nvfp4>
                                 : multiply<fp4_path_bf16, from::values>;
}

} // namespace

void fp4_sm90_preload_skinny(fp4_sm90_path path, fp4_queue *queue, fp4_rule rule)
{
    fp4_gpu_allow_shared(queue, kernel_for(path, rule), FP4_SM90_SHARED_BYTES);
}

void fp4_sm90_multiply_skinny(fp4_sm90_path path, const fp4_call *call)
{
    const fp4_group_list &groups = call->groups;
    const int width = fp4_sm90_variant_of(call).tiling.widest, sides = call->problem->sides;
    const arguments args = {
        .inputs = fp4_host_matrix(&call->inputs, 0),
        .router = call->router,
        .weights = call->weights,
        .group_bytes = fp4_sm90_group_bytes(path, sides, groups.n, groups.k),
        .output = fp4_sm90_output_of(call),
        .scales = fp4_path_bf16::decoder(call->problem->weights.format),
        .flags = call->flags,
        .memory = fp4_sm90_skinny_memory_of(call, width),
        .n = int(groups.n),
        .output_stride = int(groups.output_stride),
        .width = width,
        .k_blocks = fp4_sm90_padded_k_blocks(path, groups.k),
        .has_static_scale = !call->inputs.partials,
        .gathers = call->gathers,
        .replaces_router = call->replaces_router,
    };
    const dim3 grid(fp4_sm90_n_blocks(groups.n, sides),
                    unsigned(fp4_ceil_div(groups.rows.count, args.router.ids ? 1 : width)));
    const int bytes = FP4_SM90_SKINNY_FRONT_BYTES + args.memory.token_bytes +
                      args.memory.stages * 2 * FP4_SM90_UNIT_BYTES(path);
    fp4_gpu_launch_pdl(call->queue, "the sm90 GEMM for few tokens",
                       kernel_for(path, call->inputs.rule), {grid, THREADS, unsigned(bytes)}, args);
}
