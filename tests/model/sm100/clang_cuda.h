/* What nvcc declares and clang's CUDA headers lack, for the linter. */
__attribute__((device)) void __stcg(struct float4 *to, struct float4 value); // NOLINT
