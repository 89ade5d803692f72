guest_sources += files(
  'activity.c',
  'disk.c',
  'events.c',
  'fast_writers.c',
  'limit_errors.c',
  'measure.c',
  'meminfo.c',
  'memory.c',
  'pid_limit.c',
  'usage.c',
  'watchdog.c',
)
