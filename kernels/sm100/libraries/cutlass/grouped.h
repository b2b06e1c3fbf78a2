/* CUTLASS's grouped block-scaled product, to bf16, as an instance. Its A is the tokens. */
#ifndef FP4_KERNELS_SM100_LIBRARIES_CUTLASS_GROUPED_H
#define FP4_KERNELS_SM100_LIBRARIES_CUTLASS_GROUPED_H

/* CuTe makes an error of partial initializers, and leaves that on for all that follows. */
#pragma GCC diagnostic push
#include <cutlass/cutlass.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#pragma GCC diagnostic pop

#include "kernels/gpu/runtime.h"
#include "kernels/sm100/libraries/cutlass/instance.h"

/* Element is cutlass::nv_float4_t or mx_float4_t. SMS multiprocessors share a square tile. */
template <class Element, class Schedule, int SMS>
struct fp4_cutlass_types {
    using arch = cutlass::arch::Sm100;
    using scaled = cutlass::arch::OpClassBlockScaledTensorOp;
    using rows = cutlass::layout::RowMajor *;
    using columns = cutlass::layout::ColumnMajor *;
    using tile = cute::Shape<cute::Int<128 * SMS>, cute::Int<128 * SMS>, cute::_256>;
    using cluster = cute::Shape<int, int, cute::_1>;
    using store_schedule =
        std::conditional_t<SMS == 1, cutlass::epilogue::PtrArrayTmaWarpSpecialized1Sm,
                           cutlass::epilogue::PtrArrayTmaWarpSpecialized2Sm>;
    using epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
        arch, scaled, tile, cluster, cute::Shape<cute::_128, cute::_64>, float, float, void, rows,
        8, cutlass::bfloat16_t, rows, 8, store_schedule>::CollectiveOp;
    using stages = cutlass::gemm::collective::StageCountAutoCarveout<int(
        sizeof(typename epilogue::SharedStorage))>;
    using mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
        arch, scaled, Element, rows, 32, Element, columns, 32, float, tile, cluster, stages,
        Schedule>::CollectiveOp;
    using size = cute::Shape<int, int, int>;
    using kernel = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<size>,
                                                        mainloop, epilogue>;
};

/* The arrays that describe the groups, one after the other in a plan's table. */
template <class Types>
struct fp4_cutlass_shapes {
    using kernel = typename Types::kernel;
    typename kernel::InternalStrideA *tokens;
    typename kernel::InternalStrideB *weights;
    typename kernel::InternalStrideD *output;
    typename Types::mainloop::InternalLayoutSFA *token_scales;
    typename Types::mainloop::InternalLayoutSFB *weight_scales;
    typename Types::size *sizes;

    static constexpr size_t BYTES = sizeof *tokens + sizeof *weights + sizeof *output +
                                    sizeof *token_scales + sizeof *weight_scales + sizeof *sizes;

    fp4_cutlass_shapes(void *memory, int groups)
    {
        const auto take = [&](auto *&array) {
            array = static_cast<std::decay_t<decltype(array)>>(memory);
            memory = array + groups;
        };
        take(tokens), take(weights), take(output); /* the most aligned first */
        take(token_scales), take(weight_scales), take(sizes);
    }
};

template <class Element, class Schedule, int SMS>
struct fp4_cutlass_grouped {
    using types = fp4_cutlass_types<Element, Schedule, SMS>;
    using kernel = typename types::kernel;
    using gemm = cutlass::gemm::device::GemmUniversalAdapter<kernel>;
    using shapes = fp4_cutlass_shapes<types>;
    static_assert(kernel::SharedStorageSize <= FP4_SM100_SHARED_BYTES);

    static void describe(fp4_queue *queue, const fp4_sm100_layout *layout, void *memory)
    {
        using scales = typename types::mainloop::Sm1xxBlkScaledConfig;
        const shapes all(memory, layout->part_count);
        for (int i = 0; i < layout->part_count; i++) {
            const fp4_group &group = layout->parts[i].group;
            const int m = int(group.m), n = int(group.n);
            const int k = fp4_bw_steps(group.k) * FP4_BW_STEP;
            all.sizes[i] = {m, n, k};
            cute::get<0>(all.tokens[i]) = cute::get<0>(all.weights[i]) = k;
            cute::get<0>(all.output[i]) = n;
            all.token_scales[i] = scales::tile_atom_to_shape_SFA(cute::make_shape(m, n, k, 1));
            all.weight_scales[i] = scales::tile_atom_to_shape_SFB(cute::make_shape(m, n, k, 1));
        }
        fp4_gpu_preload(queue, cutlass::device_kernel<kernel>);
    }

    /* The arguments, as far as they are known before there is device memory. */
    static typename gemm::Arguments outline(const fp4_device *device, const fp4_plan &plan)
    {
        const auto &state = *static_cast<const fp4_cutlass_state *>(plan.state);
        const shapes on_host(static_cast<char *>(plan.table) + state.shapes_at, state.groups);
        typename gemm::Arguments args = {cutlass::gemm::GemmUniversalMode::kGrouped,
                                         {state.groups, nullptr, on_host.sizes}};
        args.hw_info.device_id = device->index;
        args.hw_info.sm_count = device->processors;
        /* Multiprocessors that are left over from whole clusters form the smaller ones. */
        args.hw_info.cluster_shape = dim3(SMS, state.cluster_columns, 1);
        args.hw_info.cluster_shape_fallback = dim3(SMS, 1, 1);
        return args;
    }

    static size_t workspace_bytes(const fp4_device *device, const fp4_plan *plan)
    {
        return gemm::get_workspace_size(outline(device, *plan));
    }

    static typename gemm::Arguments arguments(const fp4_call *call, const fp4_cutlass_state &state)
    {
        const shapes all(call->table + state.shapes_at, state.groups);
        const auto point = [&](auto *&array, fp4_cutlass_pointer which) {
            const bool of_weights =
                which == FP4_CUTLASS_WEIGHTS || which == FP4_CUTLASS_WEIGHT_SCALES;
            uint8_t *all = of_weights ? call->weights + state.weight_pointers_at
                                      : call->scratch + state.pointers_at;
            void *own = reinterpret_cast<void **>(all) + which * state.groups;
            array = static_cast<std::decay_t<decltype(array)>>(own);
        };
        typename gemm::Arguments args = outline(call->queue->device, call->plan);
        args.problem_shape.problem_shapes = all.sizes;
        point(args.mainloop.ptr_A, FP4_CUTLASS_TOKENS);
        point(args.mainloop.ptr_SFA, FP4_CUTLASS_TOKEN_SCALES);
        point(args.mainloop.ptr_B, FP4_CUTLASS_WEIGHTS);
        point(args.mainloop.ptr_SFB, FP4_CUTLASS_WEIGHT_SCALES);
        point(args.epilogue.ptr_D, FP4_CUTLASS_OUTPUT);
        point(args.epilogue.thread.alpha_ptr_array, FP4_CUTLASS_FACTOR);
        args.mainloop.dA = all.tokens;
        args.mainloop.dB = all.weights;
        args.mainloop.layout_SFA = all.token_scales;
        args.mainloop.layout_SFB = all.weight_scales;
        args.epilogue.dC = args.epilogue.dD = all.output;
        cute::get<2>(args.epilogue.thread.dAlpha) = 1;
        return args;
    }

    static void multiply(const fp4_call *call)
    {
        const auto &state = *static_cast<const fp4_cutlass_state *>(call->plan.state);
        const typename gemm::Arguments args = arguments(call, state);
        fp4_queue *queue = call->queue;
        cutlass::Status status = gemm::can_implement(args);
        if (status == cutlass::Status::kSuccess)
            status =
                gemm().run(args, call->scratch + state.workspace_at, fp4_stream_of(queue), nullptr,
                           /* launch_with_pdl */ true);
        queue->launches++;
        if (status != cutlass::Status::kSuccess && !queue->failure.text[0])
            fp4_error_set(&queue->failure, "CUTLASS failed on %s: %s", queue->device->uuid,
                          cutlassGetStatusString(status));
    }

    static constexpr fp4_cutlass_instance INSTANCE = {128 * SMS, 128 * SMS,       shapes::BYTES,
                                                      describe,  workspace_bytes, multiply};
};

#endif
