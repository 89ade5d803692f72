server_sources += files(
  'boot_files.c',
  'console.c',
  'firecracker.c',
  'kvm.c',
  'qemu.c',
  'transport.c',
  'vm.c',
)

server_files += files('supervise.sh')
