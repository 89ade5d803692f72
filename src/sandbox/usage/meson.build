server_sources += files(
  'metrics.c',
  'quota.c',
  'usage.c',
)
