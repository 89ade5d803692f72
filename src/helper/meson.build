helper_sources += files(
  'copy_clone.c',
  'copy_out.c',
  'jail.c',
  'main.c',
  'pictures.c',
  'project.c',
  'tree_sender.c',
  'zip.c',
)

subdir('git')
subdir('imaging')
subdir('project')
subdir('text')

helper_filters = custom_target(
  'helper_filters.c',
  input: seccomp_filters,
  output: 'helper_filters.c',
  command: embed,
)

helper = executable(
  'sandpit-helper',
  helper_sources,
  helper_filters,
  include_directories: includes,
  link_with: common,
  c_args: '-Wno-missing-field-initializers', # libgit2's *_INIT macros
  dependencies: [
    jansson,
    dependency('libarchive').partial_dependency(compile_args: true), # it is loaded at first use
    dependency('libgit2', version: '>=1.5'),
    dependency('libjpeg'),
    dependency('libpng', version: '>=1.6.22'),
    dependency('zlib'),
    openssl,
  ],
)

subdir('oci')
subdir('light')
