# A separate executable, because loading the helper's libraries takes a third of a small snapshot or copy.
light_helper = executable(
  'sandpit-light-helper',
  '../jail.c',
  '../tree_sender.c',
  'copy_in.c',
  'main.c',
  'snapshots.c',
  helper_filters,
  include_directories: includes,
  link_with: common,
  dependencies: jansson,
)
