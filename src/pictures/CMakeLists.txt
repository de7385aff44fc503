gesso_module(gesso_pictures
  SOURCES colour.c describe.c edges.c image.c image_jpeg.c image_jpeg_read.c image_png.c image_png_read.c image_read.c image_text.c
          image_webp.c pixels.c zoom.c
  USES gesso_base dep::exif dep::jpeg dep::lcms dep::png dep::utf8proc dep::webp dep::zlib)
