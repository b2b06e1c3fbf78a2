# All that building fp4run needs, without root. scripts/setup uses it where it must; by hand:
#   micromamba create -f environment.yml
name: fp4run
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - c-compiler
  - cxx-compiler # for nvcc
  - cmake>=3.25
  - ninja
  - pkg-config
  - hdf5
  - jansson
  - libconfig
  - liblzf
  - openblas
  - openmpi
  - xxhash
