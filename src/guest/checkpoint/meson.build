guest_sources += files(
  'checkpoint.c',
  'make_start_image.c',
  'python_image.c',
  'saved_variables.c',
)
