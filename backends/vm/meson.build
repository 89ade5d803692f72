server_sources += files(
  'boot_files.c',
  'firecracker.c',
  'qemu.c',
  'transport.c',
  'vm.c',
)

server_files += files('supervise.sh')
