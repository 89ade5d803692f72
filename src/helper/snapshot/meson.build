# A separate executable, because loading the helper's libraries takes a third of a small snapshot.
snapshot_helper = executable(
  'sandpit-snapshot-helper',
  '../jail.c',
  'main.c',
  helper_filters,
  include_directories: includes,
  link_with: common,
  dependencies: jansson,
)
