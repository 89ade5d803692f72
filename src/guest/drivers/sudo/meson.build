# Like the Python driver's library, this is loaded into whichever programs the sandbox has.
sudo_preload = shared_module(
  'preload',
  'preload.c',
  name_prefix: '',
  c_args: uninstrumented + no_runtime,
  link_args: uninstrumented + no_libraries + ['-s'],
  override_options: ['b_sanitize=none', 'b_coverage=false'],
)
