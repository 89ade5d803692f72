helper_sources += files(
  'fit.c',
  'headers.c',
  'jpeg.c',
  'png.c',
  'raster.c',
)
