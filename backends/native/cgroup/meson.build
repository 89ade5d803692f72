server_sources += files(
  'cgroup.c',
  'cgroup_root.c',
)
