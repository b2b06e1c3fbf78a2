file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(fp4_io STATIC ${sources})
target_link_libraries(fp4_io PUBLIC fp4_quant HDF5::HDF5 PkgConfig::jansson)
if(HDF5_IS_PARALLEL)
  target_link_libraries(fp4_io PUBLIC MPI::MPI_C) # its headers include mpi.h
endif()
