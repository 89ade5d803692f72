server_sources += files(
  'child.c',
  'launch.c',
  'native.c',
)

subdir('cgroup')
subdir('discover')
subdir('doctor')
subdir('process')
subdir('rootfs')
subdir('seccomp')
