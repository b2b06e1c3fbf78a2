# For `cmake -C`, in CI only. Debian 12 has no ROCm that knows gfx950, so this puts one together
# from clang 22, Debian's HIP 5.2 and conda-forge's device libraries in DEVICE_LIBRARIES.
# What it builds loads, but is not fit to run on a GPU.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(CMAKE_HIP_COMPILER clang++-22 CACHE STRING "")
set(CMAKE_HIP_COMPILER_ROCM_ROOT ${here}/rocm CACHE PATH "")
set(CMAKE_HIP_FLAGS "--rocm-path=/usr -include ${here}/hip52_compat.h \
  --rocm-device-lib-path=$ENV{DEVICE_LIBRARIES}/lib/amdgcn/bitcode" CACHE STRING "")
