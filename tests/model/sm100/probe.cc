/* A second name, since CMake gives a file one language. */
#include "tests/model/sm100/probe.cu" // NOLINT(bugprone-suspicious-include)
