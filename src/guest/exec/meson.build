guest_sources += files(
  'daemons.c',
  'interpreter.c',
  'interpreter_spawn.c',
  'job.c',
  'job_ops.c',
  'job_store.c',
  'language.c',
  'outcome.c',
  'redelivery.c',
  'session.c',
  'shell_changes.c',
  'shell_record.c',
  'start_image.c',
  'validate.c',
)

subdir('output')
