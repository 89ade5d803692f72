backend_table = files('table.c')

backend_sources = files(
  'backend.c',
  'native/child.c',
  'native/chromium.c',
  'native/diagnose.c',
  'native/folders.c',
  'native/groups.c',
  'native/handover.c',
  'native/hierarchy.c',
  'native/host.c',
  'native/interpreters.c',
  'native/launch.c',
  'native/layers.c',
  'native/layout.c',
  'native/machine.c',
  'native/native.c',
  'native/owner.c',
  'native/pyenv.c',
  'native/root.c',
  'native/shared.c',
)

compile_filters = executable(
  'compile_filters',
  'native/compile_filters.c',
  c_args: '-D_GNU_SOURCE',
  dependencies: dependency('libseccomp', version: '>=2.5', native: true),
  native: true,
)

seccomp_filters = custom_target(
  'seccomp filters',
  input: 'native/syscalls.txt',
  output: ['allow.bpf', 'deny.bpf', 'setid.bpf', 'pinned.bpf', 'helper.bpf'],
  command: [compile_filters, host_machine.cpu_family(), '@INPUT@', '@OUTPUT@'],
)
