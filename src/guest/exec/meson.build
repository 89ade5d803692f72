guest_sources += files(
  'daemons.c',
  'interpreter.c',
  'interpreter_spawn.c',
  'job.c',
  'job_store.c',
  'language.c',
  'redelivery.c',
  'run.c',
  'session.c',
  'standby.c',
  'stdin.c',
  'stop.c',
  'validate.c',
)

subdir('output')
