server_sources += files(
  'disk_quota.c',
  'measure.c',
  'meter.c',
  'metrics.c',
  'quota.c',
)
