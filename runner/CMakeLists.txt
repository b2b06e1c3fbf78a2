add_library(fp4_runner STATIC
  say.c
  commands/check.c commands/devices.c commands/export.c commands/flags.c commands/init.c
  commands/report.c commands/run.c commands/synth.c
  export/checkpoint.c export/config.c export/folder.c export/layers.c export/pack.c export/shards.c
  export/small_files.c export/weights.c
  init/job.c init/model.c init/survey.c
  job/complaints.c job/each.c job/job.c job/operands.c job/options.c job/override.c job/settings.c
  job/template.c job/text.c job/values.c
  plan/agenda.c plan/arguments.c plan/fingerprint.c plan/item.c plan/layer.c plan/routing.c
  plan/rows.c plan/sizes.c plan/tensors.c
  report/csv.c report/grid.c report/json.c report/page.c report/progress.c report/reason.c
  report/table.c report/view.c report/yardstick.c
  run/channels.c run/compute.c run/dealer.c run/figures.c run/ledger.c run/load.c
  run/load_small.c run/operands.c run/outcome.c run/pass.c run/pipeline.c run/prepare.c
  run/queue.c run/result_file.c run/resume.c run/seat.c run/signals.c run/stage.c
  run/station.c run/transfer.c run/world.c run/writer.c)
include(report/page/Embed.cmake)
target_compile_definitions(fp4_runner PUBLIC FP4_VERSION="${PROJECT_VERSION}")
target_link_libraries(fp4_runner PUBLIC fp4_io fp4_kernels MPI::MPI_C PkgConfig::libconfig
  PkgConfig::jansson)

add_executable(fp4run main.c)
target_link_libraries(fp4run PRIVATE fp4_runner)
