# A separate executable, because loading libarchive would slow the start of every copy.
unpacker = executable(
  'sandpit-unpacker',
  '../jail.c',
  'layer.c',
  'main.c',
  'manifests.c',
  helper_filters,
  include_directories: includes,
  link_with: common,
  dependencies: [jansson, dependency('libarchive', version: '>=3.4'), openssl],
)
