helper_sources += files(
  'fit.c',
  'gif_webp.c',
  'jpeg.c',
  'png.c',
  'raster.c',
)
