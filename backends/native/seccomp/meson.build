compile_filters = executable(
  'compile_filters',
  'compile_filters.c',
  c_args: ['-D_GNU_SOURCE', '-Wno-missing-field-initializers'], # libseccomp's SCMP_A* macros
  dependencies: dependency('libseccomp', version: '>=2.5', native: true),
  native: true,
)

seccomp_filters = custom_target(
  'seccomp filters',
  input: 'syscalls.txt',
  output: ['allow.bpf', 'deny.bpf', 'setid.bpf', 'pinned.bpf', 'helper.bpf', 'fakeroot.bpf'],
  command: [compile_filters, host_machine.cpu_family(), '@INPUT@', '@OUTPUT@'],
)

server_sources += files('large_ids.c')
