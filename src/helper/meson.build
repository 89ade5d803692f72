helper_filters = custom_target(
  'helper_filters.c',
  input: seccomp_filters,
  output: 'helper_filters.c',
  command: embed,
)

helper = executable(
  'sandpit-helper',
  'archives.c',
  'copy.c',
  'copy_out.c',
  'jail.c',
  'main.c',
  'pictures.c',
  '../git/clone.c',
  '../git/config_paths.c',
  '../git/network.c',
  '../git/replica.c',
  '../picture/fit.c',
  '../picture/headers.c',
  '../picture/jpeg.c',
  '../picture/png.c',
  '../picture/raster.c',
  helper_filters,
  include_directories: includes,
  link_with: common,
  c_args: '-Wno-missing-field-initializers', # libgit2's *_INIT macros
  dependencies: [
    jansson,
    dependency('libgit2', version: '>=1.5'),
    dependency('libjpeg'),
    dependency('libpng', version: '>=1.6.22'),
    openssl,
  ],
)

# A program of its own again, as libarchive would slow the start of every copy.
unpacker = executable(
  'sandpit-unpacker',
  'jail.c',
  '../image/digest.c',
  '../unpacker/layer.c',
  '../unpacker/main.c',
  '../unpacker/manifests.c',
  helper_filters,
  include_directories: includes,
  link_with: common,
  dependencies: [jansson, dependency('libarchive', version: '>=3.4'), openssl],
)
