add_library(fp4_io STATIC
  checkpoint.c checkpoint_parts.c checkpoint_source.c dims.c file.c hdf5.c hdf5_dataset.c
  hdf5_files.c hdf5_source.c nearest.c quantized.c random_source.c results.c safetensors.c
  safetensors_shards.c safetensors_writer.c salvage.c skeleton.c source.c tables.c)
target_link_libraries(fp4_io PUBLIC fp4_quant HDF5::HDF5 PkgConfig::jansson)
if(HDF5_IS_PARALLEL)
  target_link_libraries(fp4_io PUBLIC MPI::MPI_C) # its headers include mpi.h
endif()
