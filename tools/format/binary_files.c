#include "tools/format/binary_files.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/utf8.h"

#define EXCERPT_MARGIN 40
#define ZIP "PK\3\4"
#define OLE "\xd0\xcf\x11\xe0"
#define PDF "%PDF-"

/* A file is of the first kind whose magic number and extension, where given, it has. */
static const struct kind {
    const char *magic, *extensions, *name, *how;
} kinds[] = {
    { PDF, NULL, "a PDF", "pypdf.PdfReader(path), or pdftotext in bash" },
    { ZIP, ".xlsx .xlsm ", "an Excel spreadsheet",
      "pandas.read_excel(path, sheet_name=None), which needs openpyxl" },
    { ZIP, ".xlsb ", "an Excel spreadsheet",
      "pandas.read_excel(path, sheet_name=None), which needs pyxlsb" },
    { ZIP, ".ods ", "an OpenDocument spreadsheet",
      "pandas.read_excel(path, sheet_name=None), which needs odfpy" },
    { ZIP, ".docx ", "a Word document", "docx.Document(path) from python-docx, or pandoc in bash" },
    { ZIP, ".pptx ", "a PowerPoint presentation", "pptx.Presentation(path) from python-pptx" },
    { ZIP, ".odt .epub ", "a zipped document", "pandoc in bash" },
    { ZIP, ".npz ", "an archive of NumPy arrays", "numpy.load(path)" },
    { ZIP, ".csv .tsv .xls ", "a zip archive, despite its name: probably an Excel spreadsheet",
      "pandas.read_excel(path, engine='openpyxl')" },
    { ZIP, NULL, "a zip archive", "zipfile.ZipFile(path), or unzip in bash" },
    { OLE, ".xls .csv ", "an old Excel spreadsheet",
      "pandas.read_excel(path, sheet_name=None), which needs xlrd" },
    { OLE, NULL, "an old or encrypted Office document", "libreoffice --convert-to in bash" },
    { "SQLite format 3", NULL, "a SQLite database", "sqlite3.connect(path)" },
    { "PAR1", NULL, "a Parquet table", "pandas.read_parquet(path), or duckdb" },
    { "ARROW1", NULL, "an Arrow table", "pandas.read_feather(path)" },
    { "\x93NUMPY", NULL, "a NumPy array", "numpy.load(path)" },
    { "\x89HDF", NULL, "an HDF5 file", "h5py.File(path)" },
    { "\x80", ".pkl .pickle .joblib ", "a Python pickle", "pickle.load, if you trust it" },
    { "$FL2", NULL, "an SPSS data set", "pandas.read_spss(path)" },
    { NULL, ".dta ", "a Stata data set", "pandas.read_stata(path)" },
    { NULL, ".sas7bdat ", "a SAS data set", "pandas.read_sas(path)" },
    { NULL, ".rds .rdata .rda ", "an R data file", "readRDS or load in R" },
    { "\x1f\x8b", NULL, "a gzip file", "gzip.open(path), or zcat or tar in bash" },
    { "BZh", NULL, "a bzip2 file", "bz2.open(path), or bzcat or tar in bash" },
    { "\xfd"
      "7zXZ",
      NULL, "an xz file", "lzma.open(path), or xzcat or tar in bash" },
    { "\x28\xb5\x2f\xfd", NULL, "a zstd file", "zstdcat or tar in bash" },
    { NULL, ".tar ", "a tar archive", "tarfile.open(path), or tar in bash" },
    { "\x7f"
      "ELF",
      NULL, "a compiled program or library", "readelf or strings in bash" },
    { NULL, ".bmp .tif .tiff .ico .avif ", "an image",
      "PIL.Image.open(path) as a cell's last value" },
    { NULL, ".mp3 .wav .flac .ogg .m4a .mp4 .mov .mkv .webm .avi ", "audio or video",
      "ffprobe or ffmpeg in bash" },
    { NULL, NULL, "binary data", "open(path, 'rb'), or file or xxd in bash" },
};

static bool has_magic(const struct read_reply *reply, const struct buffer *page, const char *magic)
{
    return reply->offset == 0 && starts_with(buffer_text(page), magic);
}

bool binary_file_is_document(const struct read_reply *reply, const struct buffer *page)
{
    return has_magic(reply, page, PDF);
}

static const struct kind *kind_of(const struct read_reply *reply, const struct buffer *page)
{
    auto_free char *extension = xasprintf("%s ", strrchr(basename(reply->path), '.') ?: "none");
    const struct kind *kind = kinds;
    while ((kind->magic && !has_magic(reply, page, kind->magic)) ||
           (kind->extensions && !strcasestr(kind->extensions, extension)))
        kind++;
    return kind;
}

/* The bytes around the first invalid one help to tell the encoding. */
static void describe_invalid_text(const struct read_reply *reply, const struct buffer *page,
                                  bool knows_lines, struct buffer *into)
{
    const char *bytes = buffer_text(page);
    size_t at = utf8_valid_length(bytes, page->length), from = at, to = at;
    while (from > 0 && at - from < EXCERPT_MARGIN && bytes[from - 1] != '\n')
        from--;
    while (to < page->length && to - at < EXCERPT_MARGIN && !strchr("\r\n", bytes[to]))
        to++;
    buffer_puts(into, "is not UTF-8");
    if (at < page->length) {
        buffer_printf(into, ": %s %" PRIu64 " has the byte 0x%02X, in \"",
                      knows_lines ? "line" : "offset",
                      knows_lines ? reply->line + count_newlines(bytes, at) : reply->offset + at,
                      (unsigned char)bytes[at]);
        append_printable(into, bytes + from, to - from);
        buffer_puts(into, "\"");
    }
    buffer_puts(into, has_magic(reply, page, "\xef\xbb\xbf")
                          ? ". It starts with the byte-order mark of UTF-8, so it mixes encodings. "
                            "Repair it from run_code, or pass encoding"
                          : ". Pass its encoding, such as cp1252 (Windows, western Europe) or "
                            "shift_jis, or");
    buffer_puts(into, " utf8 to see it with U+FFFD for such bytes.");
}

void binary_file_describe(const struct read_reply *reply, const struct buffer *page,
                          bool knows_lines, struct buffer *into)
{
    const struct kind *kind = kind_of(reply, page);
    bool is_known = kind->magic || kind->extensions;
    if (!is_known && reply->content == CONTENT_WIDE)
        buffer_puts(into, "is not UTF-8, and has NULs between its letters. If it is text, pass its "
                          "encoding, such as utf-16le or utf-16be.");
    else if (!kind->magic && reply->content == CONTENT_TEXT &&
             !utf8_is_valid(page->data, page->length))
        describe_invalid_text(reply, page, knows_lines, into);
    else
        buffer_printf(into,
                      "is %s. Read it with run_code: %s. For its bytes, pass encoding base64, and "
                      "for any text in them utf8.",
                      kind->name, kind->how);
}
