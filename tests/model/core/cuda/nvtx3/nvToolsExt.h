/* The model has no profiler. */
#define nvtxRangePushA(name)
#define nvtxRangePop()
