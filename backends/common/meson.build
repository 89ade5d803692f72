server_sources += files(
  'guest_config.c',
  'labels.c',
  'worker.c',
)

subdir('mounts')
