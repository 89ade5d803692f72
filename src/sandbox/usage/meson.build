server_sources += files(
  'meter.c',
  'metrics.c',
  'quota.c',
)
