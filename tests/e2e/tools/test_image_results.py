"""Images in results: figures, tables and image files."""

import base64
import io

import pytest

pytestmark = pytest.mark.users("either")

Image = pytest.importorskip("PIL.Image", reason="needs python3-pil")

BUDGET = 600 * 1024
PYPLOT = "import matplotlib.pyplot as plt\n"


def pictures(result):
    """Decodes a result's images, and checks the limits that apply to every result."""
    files = [base64.b64decode(block["data"], validate=True) for block in result.images]
    decoded = [Image.open(io.BytesIO(file)) for file in files]
    assert sum(map(len, files)) <= BUDGET
    for block, picture in zip(result.images, decoded):
        picture.load()
        assert block["mimeType"] == Image.MIME[picture.format] and max(picture.size) <= 2000
    return decoded


def put(server, path, picture, cut=None, **options):
    file = io.BytesIO()
    picture.save(file, Image.registered_extensions()[path[path.index(".") :]], **options)
    data = base64.b64encode(file.getvalue()[:cut]).decode()
    server.call("write_file", path=path, content=data, encoding="base64")
    return data


def halves(size, mode="RGB"):
    picture = Image.new("RGB", size, "red")
    picture.paste("blue", (size[0] // 2, 0, *size))
    return picture.convert(mode)


def is_near(colour, wanted):
    return all(abs(a - b) < 12 for a, b in zip(colour, wanted))


@pytest.mark.core
def test_figure_is_returned_exactly_once(server):
    for code in (
        "plt.plot([1, 2])",
        "figure, axes = plt.subplots(); axes.plot([1]); figure",
        "plt.plot([1]); plt.savefig('a.png'); plt.show(); plt.show()",
        "plt.plot([1]); display(plt.gcf()); plt.show()",
        "import matplotlib; matplotlib.use('Agg'); plt.plot([1]); plt.gcf().show()",
        "plt.figure(figsize=(60, 2)); plt.plot([1])",
    ):
        result = server.python(PYPLOT + code)
        assert (len(pictures(result)), result["stderr"]) == (1, ""), code
        assert result["pictures"][0]["path"] in result.text
    assert not server.python("1").images
    assert server.call("read_file", path=result["pictures"][0]["path"]).images == result.images


def test_failed_figure_does_not_drop_the_others(server):
    code = r"plt.title('$\\nope$'); plt.figure(); plt.figure().add_artist(plt.Circle((0, 0), 1));"
    result = server.python(PYPLOT + code)
    assert len(pictures(result)) == 1 and "Figure 1 could not be drawn" in result.text


def test_images_arrive_with_the_next_poll(server):
    code = "from PIL import Image\nImage.new('L', (3, 3)).show(); print('up'); input()\nImage.new('L', (4, 4))"
    started = server.python(code, background=True, until="up")
    assert [each.size for each in pictures(started)] == [(3, 3)]
    assert [each.size for each in pictures(server.wait(started, stdin="\n"))] == [(4, 4)]
    assert not server.wait(started).images


def test_images_share_the_size_budget_and_the_rest_are_named(server):
    show = "from PIL import Image\nfor i in range({}): display(Image.effect_noise((900, 900), 90))"
    assert len(pictures(server.python(show.format(4)))) == 4
    result = server.python(show.format(23) + "\nprint('x' * 50000)")
    unshown = [each["path"] for each in result["pictures"] if "reason" in each]
    assert unshown and len(pictures(result)) + len(unshown) == 20 and "3 more" in result.text
    assert f"{unshown[0]} is not shown" in result.text and "[...]" not in result.text
    assert len(pictures(server.call("read_file", path=unshown[0]))) == 1


def test_invalid_image_is_named_and_not_sent(server):
    result = server.python(
        "class Fake:\n    def _repr_png_(self): return b'no picture at all'\nFake()"
    )
    assert not result.images and "is not a PNG" in result.text


def test_a_data_frame_is_a_table_with_its_shape(server):
    result = server.python(
        "import pandas\npandas.DataFrame({f'column_{i}': [i] for i in range(12)})"
    )
    heading, row, _, shape = result["result"].split("\n")
    assert heading.split() == [f"column_{i}" for i in range(12)] and len(row) == len(heading)
    assert shape == "[1 rows x 12 columns]" and result.text.startswith(f"ok\n=>\n{heading}\n")


@pytest.mark.xdist_group("browser")
@pytest.mark.needs("host")
def test_a_plotly_figure_is_a_page_that_the_browser_opens(server):
    result = server.python(
        "import plotly.graph_objects as go\nf = go.Figure(go.Bar(y=[1, 2]), {'title': 'Sales'}); f.show(); f"
    )
    (note,) = result["notes"]
    path = next(word for word in note.split() if word.startswith("/")).rstrip(".")
    assert note in result.text and path.endswith(".html")
    tested = server.finish(
        server.start(
            "browser_test",
            url=path,
            steps=[{"action": "expect_text", "target": ".gtitle", "value": "Sales"}],
            timeout_s=50,
        )
    )
    if tested.is_error and "Chromium" in tested.text:
        pytest.skip("there is no Chromium")
    assert tested["passed"], tested


def test_read_file_returns_each_image_format_unchanged(server):
    for path, options in (
        ("a.png", {}),
        ("a.jpg", {}),
        ("a.gif", {}),
        ("a.webp", {}),
        ("b.webp", {"lossless": True}),
        ("c.webp", {"exif": b"Exif\0\0II*\0"}),
    ):
        data = put(server, path, halves((30, 20)), **options)
        result = server.call("read_file", path=path)
        assert [each.size for each in pictures(result)] == [(30, 20)] and result.images[0][
            "data"
        ] == data
        assert (result["width"], result["height"]) == (30, 20) and "30x20" in result.text
        raw = server.call("read_file", path=path, encoding="base64")
        assert (raw["content"], raw.images) == (data, [])


def test_large_image_is_scaled_in_any_colour_mode(server):
    for path, mode, options in (
        *(("a.png", mode, {}) for mode in ("RGB", "RGBA", "P", "L", "LA")),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "L", {}),
    ):
        original = halves((4100, 301), mode)
        put(server, path, original, **options)
        result = server.call("read_file", path=path)
        (shown,) = pictures(result)
        assert shown.size == (2000, 147) and "4100x301, scaled to 2000x147" in result.text
        for here, there in (((0, 0), (0, 0)), ((1999, 146), (4099, 300))):
            assert is_near(shown.getpixel(here), original.convert("RGB").getpixel(there)), mode


def test_scaling_keeps_thin_lines_transparency_and_orientation(server):
    stripes = Image.frombytes("L", (4000, 4), b"\0\xff" * 8000)
    for picture, colour in (
        (stripes, (128,) * 3),
        (Image.new("RGBA", (4000, 4)), (255,) * 3),
        (Image.new("I;16", (4000, 4), 0x4000), (64,) * 3),
    ):
        put(server, "a.png", picture)
        assert is_near(pictures(server.call("read_file", path="a.png"))[0].getpixel((7, 0)), colour)
    exif = Image.Exif()
    exif[0x112] = 6
    put(server, "a.jpg", halves((4000, 10)), exif=exif)
    assert pictures(server.call("read_file", path="a.jpg"))[0].getexif()[0x112] == 6


def test_oversized_image_file_is_recompressed(server):
    assert len(put(server, "a.png", Image.effect_noise((1500, 1500), 90))) > 2 * BUDGET
    assert min(pictures(server.call("read_file", path="a.png"))[0].size) > 700


def test_undisplayable_image_is_explained(server):
    for path in ("a.png", "a.jpg", "a.gif", "a.webp"):
        put(server, path, Image.effect_noise((99, 99), 90), cut=2000)
        result = server.call("read_file", path=path)
        assert not result.images and "is damaged" in result.text, path
    put(server, "a.gif", halves((2001, 2)))
    result = server.call("read_file", path="a.gif")
    assert not result.images and "/workspace/a.gif" in result.text and "too large" in result.text
    server.python(
        "import struct, zlib\n"
        "def chunk(body): return struct.pack('>I', len(body) - 4) + body + struct.pack('>I', zlib.crc32(body))\n"
        "header = chunk(b'IHDR' + struct.pack('>IIBBBBB', 900000, 900000, 8, 2, 0, 0, 0))\n"
        "open('bomb.png', 'wb').write(b'\\x89PNG\\r\\n\\x1a\\n' + header + chunk(b'IDAT'))"
    )
    assert "too many pixels" in server.call("read_file", path="bomb.png").text
