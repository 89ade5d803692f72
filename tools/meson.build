server_sources += files(
  'browser_test.c',
  'changes.c',
  'copy_files.c',
  'create_sandbox.c',
  'edit_file.c',
  'expose_port.c',
  'fork.c',
  'kill.c',
  'list_sandboxes.c',
  'pause.c',
  'read_file.c',
  'run_code.c',
  'snapshot.c',
  'table.c',
  'wait_process.c',
  'write_file.c',
)

subdir('format')
subdir('resources')
subdir('user')
