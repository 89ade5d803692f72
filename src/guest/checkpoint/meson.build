guest_sources += files(
  'checkpoint.c',
  'python_image.c',
  'saved_variables.c',
)
