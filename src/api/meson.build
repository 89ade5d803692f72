server_sources += files(
  'browser_test.c',
  'changes.c',
  'clone.c',
  'copy.c',
  'create.c',
  'exec.c',
  'files.c',
  'fork.c',
  'lifecycle.c',
  'list.c',
  'network.c',
  'outbox.c',
  'pictures.c',
  'ports.c',
  'snapshot.c',
  'text_job.c',
)

subdir('core')
