"""The file tools on text that is not UTF-8, look-alike characters, binary files and notebooks."""

import base64
import hashlib
import json
import unicodedata

import pytest
from files import page_bytes, pages, read_bytes, write_bytes

TOKEN = "ghp_" + "Zq9" * 12
WITH_BOM = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
# The name for sandpit, that for Python, and two words.
NAMED = [
    ("cp1252", "cp1252", "Müller", "€ “Zoë”"),
    ("latin-1", "latin-1", "café", "ñ"),
    ("Shift_JIS", "shift_jis", "C:\\表示~", "ソ能〜"),
    ("euc_kr", "euc_kr", "한국", "이름"),
    ("gb18030", "gb18030", "中文", "😀"),
    ("ISO-2022-JP", "iso2022_jp", "日本", "語"),
    ("utf-16le", "utf-16-le", "naïve", "😀"),
    ("mac_roman", "mac_roman", "été", "ß"),
    ("cp037", "cp037", "old", "new"),
]


def stored(server, path="f"):
    return read_bytes(server, path, encoding="base64")


def refused(server, tool, **arguments):
    """Returns the message, having checked that the file is as it was."""
    before = stored(server)
    message = server.refusal("invalid_argument", tool, path="f", **arguments)
    assert stored(server) == before
    return message


@pytest.mark.core
def test_a_file_with_a_bom_keeps_its_encoding(server):
    for codec in WITH_BOM:
        write_bytes(server, "f", "\ufeffa,Ċ\r\nb,😀\r\n".encode(codec))
        page = server.call("read_file", path="f")
        assert (page["content"], page["encoding"]) == ("a,Ċ\r\nb,😀\r\n", "utf8")
        assert page["file_encoding"].replace("-", "") == codec.upper().replace("-", "")
        assert "next_byte_offset" not in page
        assert server.call("read_file", path="f", start_line=2)["content"] == "b,😀\r\n"
        # Sent together, as each takes several steps that a later call must not overtake.
        calls = [
            server.start("edit_file", path="f", old_text="Ċ\nb", new_text="é\nc"),
            server.start("write_file", path="f", content="d\r\n", append=True),
            server.start("write_file", path="f", content="ü", append=True, encoding="cp1252"),
            server.start("run_code", language="bash", code="cp f copy"),
        ]
        assert not [result for result in map(server.finish, calls) if result.is_error]
        assert stored(server, "copy") == "\ufeffa,é\r\nc,😀\r\nd\r\nü".encode(codec)


def test_a_named_encoding_is_read_edited_and_written(server):
    for name, codec, old, new in NAMED:
        text = f"id,name\n1,{old}\n2,x\n"
        server.call("write_file", path="f", content=text, encoding=name)
        assert stored(server) == text.encode(codec), name
        assert server.call("read_file", path="f", encoding=name)["content"] == text
        server.call("edit_file", path="f", old_text=old, new_text=new, encoding=name)
        server.call("write_file", path="f", content=f"3,{old}\n", append=True, encoding=name)
        assert stored(server) == f"id,name\n1,{new}\n2,x\n3,{old}\n".encode(codec), name


def test_byte_order_marks_in_new_and_replaced_files(server):
    for name, codec in [("utf-16", "utf-16-le"), ("utf-8-sig", "utf-8"), ("UTF-32", "utf-32-le")]:
        for part in ("é", "\ufeffb"):
            server.call("write_file", path=name, content=part, encoding=name, append=True)
        assert stored(server, name) == "\ufefféb".encode(codec)
    write_bytes(server, "f", "\ufeffa".encode("utf-16-be"))
    server.call("write_file", path="f", content="b", encoding="utf-16")
    assert stored(server) == "\ufeffb".encode("utf-16-be")
    assert "It was UTF-16BE" in server.call("write_file", path="f", content="é").text
    assert "It was" not in server.call("write_file", path="f", content="é").text
    assert stored(server) == "é".encode()


def test_a_change_that_would_mix_encodings_is_refused(server):
    edit = {"tool": "edit_file", "old_text": "a", "new_text": "é"}
    append = {"tool": "write_file", "content": "é", "append": True}
    for data, changes, hint in [
        (b"a\n" + b"x" * 300_000 + b"\xe9\n", [edit, append], "0xE9 at offset 300002"),
        (b"a\xe9", [{**edit, "encoding": "utf8"}, {**append, "encoding": "utf8"}], "cp1252"),
        (
            "a,b\n".encode("utf-16-le"),
            [{**edit, "new_text": "c"}, {**append, "content": "c"}],
            "utf-16le",
        ),
        ("a,b\n".encode("utf-16-be"), [{**append, "encoding": "cp1252"}], "utf-16"),
        ("a日本\n".encode("iso2022_jp"), [edit, append], "iso-2022-jp"),
        (
            "表\\".encode("shift_jis"),
            [{**edit, "old_text": "\\", "new_text": "/", "replace_all": True}],
            "shift_jis",
        ),
        (
            "aü".encode(),
            [{**edit, "encoding": "cp1252"}, {**append, "encoding": "cp1252"}],
            "is UTF-8",
        ),
        (b"ab", [{**append, "encoding": "utf-16"}], "is UTF-8"),
        (
            b"a\n\x81",
            [{**edit, "encoding": "cp1252"}, {**append, "encoding": "cp1252"}],
            "line 2 has the byte 0x81",
        ),
        (
            b"a\xe9",
            [{**edit, "new_text": "\n中", "encoding": "cp1252"}],
            "中 (U+4E2D), which is on line 2",
        ),
        (
            b"a",
            [{**edit, "encoding": name} for name in ("ansi", "ascii//TRANSLIT", "-")],
            "no encoding",
        ),
        (b"a\xed\x40", [{**edit, "new_text": "b", "encoding": "cp932"}], "outside the edit"),
        (b"a", [{**edit, "encoding": "base64"}], "takes text"),
        (
            b"a",
            [{**append, "content": each, "encoding": "cp932"} for each in ("¥2", "語−5", "〜")],
            "cannot hold",
        ),
        *[
            (
                data,
                [
                    {**edit, "new_text": "bc"},
                    {**append, "content": "c"},
                    {**append, "encoding": "latin-1"},
                ],
                "would damage",
            )
            for data in (
                b"SQLite format 3\0" + bytes(99),
                b"%PDF-1.4\na",
                b"PK\3\4\x14\0\xe9" + b"a" * 99,
            )
        ],
    ]:
        write_bytes(server, "f", data)
        for change in changes:
            assert hint in refused(server, **change), (data[:20], change)

    write_bytes(server, "f", b"a \xe9\n")
    server.call("edit_file", path="f", old_text="a", new_text="b")
    server.call("write_file", path="f", content="c", append=True)
    assert stored(server) == b"b \xe9\nc"
    write_bytes(server, "f", b"end = '\0'\r\n")
    server.call("edit_file", path="f", old_text="end", new_text="last")
    assert "CRLF" in server.call("write_file", path="f", content="c\n", append=True).text
    assert stored(server) == b"last = '\0'\r\nc\n"


def test_an_append_sees_what_other_programs_wrote(server):
    for _ in range(3):
        server.call("write_file", path="f", content="é", append=True)
    server.output(r"printf '\351' >>f")
    assert "offset 6" in refused(server, "write_file", content="é", append=True)


def test_a_read_without_the_encoding_names_the_cause(server):
    data = b"id,name\n" * 900 + b"7,Ren\xe9e\n" + b"8,x\n" * 9000
    write_bytes(server, "f", data)
    page = server.call("read_file", path="f")
    assert 'line 901 has the byte 0xE9, in "7,Ren<E9>e"' in page.text and "encoding" in page.text
    assert len(page.text) < 400 and read_bytes(server, "f") == data
    write_bytes(server, "f", "id,name\n".encode("utf-16-le"))
    assert "utf-16le" in server.call("read_file", path="f").text
    write_bytes(server, "f", b"a\nb\x81\xe9")
    page = server.call("read_file", path="f", encoding="cp1252")
    assert page["content"] == "a\nb\ufffdé" and "Line 2 has bytes that are not cp1252" in page.text
    server.refusal("not_found", "read_file", path="gone", encoding="cp1252")


@pytest.mark.parametrize(
    ("name", "codec"), [(None, "utf-16"), ("cp932", "cp932"), ("iso-2022-jp", "iso2022_jp")]
)
def test_decoded_pages_join_up_and_are_masked(serve, name, codec):
    server = serve("--max-output", 1000)
    text = (
        "".join(f"{i},表示{'語' * (i % 7)} {TOKEN if i % 9 == 0 else ''}\n" for i in range(200))
        + "長" * 700
    )
    write_bytes(server, "f", text.encode(codec))
    encoding = {"encoding": name} if name else {}
    found = list(pages(server, "f", **encoding))
    assert b"".join(map(page_bytes, found)).decode() == text.replace(
        TOKEN, "[REDACTED:github_token]"
    )
    assert len(found) > 5 and all(len(page.text.encode()) <= 1000 for page in found)
    page = server.call("read_file", path="f", start_line=101, line_count=2, **encoding)
    assert (page["content"], page["next_line"]) == ("".join(text.splitlines(True)[100:102]), 103)
    rest = server.call("read_file", path="f", byte_offset=page["next_byte_offset"], **encoding)
    assert rest["content"].startswith("102,")

    server.call(
        "edit_file",
        path="f",
        old_text="\n9,表示語語 [REDACTED:github_token]",
        new_text="\n9,[REDACTED:github_token]",
        **encoding,
    )
    check = f"open('f', encoding={codec!r}).read().split()[10] == '9,' + 'ghp_' + 'Zq9' * 12"
    assert server.value(check) == "True"


def test_look_alike_characters_are_named(server):
    nfd = unicodedata.normalize("NFD", "café 한")
    for text, old, hint in [
        (
            "a\nTotal:\xa05",
            "Total: 5",
            "line 2 has a no-break space (U+00A0) where old_text has a space (U+0020)",
        ),
        ("say “hi”", 'say "hi"', 'line 1 has a curly quote (U+201C) where old_text has " (U+0022)'),
        ("it's", "it’s", "where old_text has a curly quote (U+2019)"),
        (
            f"中\r\n\r\n{nfd}",
            "café 한",
            "line 3 has e\u0301 (decomposed: U+0065 U+0301) where old_text has é (U+00E9)",
        ),
        (
            "a\nb\nc\u200bd",
            "b\ncd",
            "line 3 has a zero-width space (U+200B) where old_text has nothing",
        ),
        ("1–2", "1-2", "an en dash (U+2013)"),
        ("ｘ＝１", "x=1", "ｘ (U+FF58)"),
        ("日本", "中国", "Read the file again"),
        ("café", "cafe", "Read the file again"),
    ]:
        for codec in ("utf-8", "utf-16"):
            write_bytes(server, "f", text.encode(codec))
            assert hint in refused(server, "edit_file", old_text=old, new_text="")

    server.call("write_file", path=f"{nfd}/Q1\u202fPM.csv", content="a")
    for tool, arguments in [
        ("read_file", {}),
        ("edit_file", {"old_text": "a", "new_text": ""}),
        ("write_file", {"content": "b", "append": True}),
    ]:
        assert "U+0301" in server.refusal("not_found", tool, path="café 한/x", **arguments)
        assert "U+202F" in server.refusal("not_found", tool, path=f"{nfd}/Q1 PM.csv", **arguments)
    assert (
        "only looks the same" in server.call("write_file", path=f"{nfd}/Q1 PM.csv", content="").text
    )
    assert "looks" not in server.refusal("not_found", "read_file", path=f"{nfd}/Q2 PM.csv")


def test_a_binary_file_is_described_and_programs_get_its_bytes(server):
    noise = bytes(range(256)) * 40
    for path, data, hint in [
        ("a.pdf", b"%PDF-1.7\n" + noise, "is a PDF. Read it with run_code: pypdf"),
        ("plain.pdf", b"%PDF-1.0\n" + b"1 0 obj\n" * 999, "is a PDF"),
        ("a.XLSX", b"PK\3\4" + noise, "pandas.read_excel"),
        ("sheet.csv", b"PK\3\4" + noise, "despite its name"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + noise, "xlrd"),
        ("data", b"SQLite format 3\0" + noise, "sqlite3"),
        ("other", noise, "binary data"),
    ]:
        write_bytes(server, path, data)
        page = server.call("read_file", path=path)
        assert hint in page.text and len(page.text) < 400, page.text
        assert page_bytes(page) == data
    assert server.call("read_file", path="other", encoding="base64").text.endswith(
        base64.b64encode(noise).decode()
    )


def notebook_of(*sources, indent=1):
    image = "iVBOR" + "A" * 50_000
    outputs = [
        {
            "name": "stdout",
            "output_type": "stream",
            "text": ["0%\r" * 999, "one\r\n", f"{TOKEN}\n"],
        },
        {
            "data": {"image/png": image, "text/plain": ["<Figure>"]},
            "metadata": {"ratio": 0.1},
            "output_type": "display_data",
        },
        {"ename": "KeyError", "evalue": "'k'", "output_type": "error", "traceback": ["\x1b[0m"]},
    ]
    cells = [{"cell_type": "markdown", "source": f"# Café ![](data:image/png;base64,{image})"}]
    cells += [
        {"cell_type": "code", "outputs": outputs, "source": each.splitlines(True)}
        for each in sources
    ]
    return (
        json.dumps({"cells": cells, "nbformat": 4}, indent=indent, ensure_ascii=False) + "\n"
    ).encode()


@pytest.mark.core
def test_a_notebook_reads_as_its_cells(server):
    data = notebook_of('x = "a"\nprint(x)')
    write_bytes(server, "n.ipynb", data)
    page = server.call("read_file", path="n.ipynb")
    assert page.text.endswith(
        "[cell 1: markdown]\n# Café ![](data:image/png;base64,…)\n\n"
        '[cell 2: code]\nx = "a"\nprint(x)\n[stdout]\none\n[REDACTED:github_token]\n'
        "[output]\n<Figure>\n[not shown: image/png]\n[error]\nKeyError: 'k'\n"
    )
    assert data.startswith(page_bytes(page)) and page["next_byte_offset"] == len(page_bytes(page))
    part = server.call("read_file", path="n.ipynb", start_line=5, line_count=1)
    assert part.text.endswith('start_line 6:\nx = "a"\n')
    write_bytes(server, "n.ipynb", b"<<<<<<< HEAD\n{}")
    broken = server.call("read_file", path="n.ipynb").text
    assert "not a valid notebook" in broken and broken.endswith("<<<<<<< HEAD\n{}")


@pytest.mark.parametrize("indent", [1, 2, None])
def test_a_notebook_is_edited_as_it_reads(server, indent):
    def edit(old, new, **more):
        return server.finish(
            server.start("edit_file", path="n.ipynb", old_text=old, new_text=new, **more)
        )

    write_bytes(
        server, "n.ipynb", notebook_of('x = "a"\nprint(x)', "y = 1\nprint(x)", indent=indent)
    )
    assert "at cell 2" in edit('"a"\nprint', '"\\n"\nx += "é"\nlen').text
    assert edit("y = 1", 'y = "1"')["replacements"] == 1
    assert "in cells 2, 3" in edit("(x)", "(y)").text
    assert edit("(x)", "(y)", replace_all=True)["replacements"] == 2
    assert "no longer a notebook" in edit('"nbformat"', "nbformat").text
    assert "headings" in edit("[cell 3: code]\ny", "z").text
    assert "headings" in edit('y = "1"', "y\n[cell 4: code]\nz").text
    if indent:
        server.refusal("invalid_argument", "write_file", path="n.ipynb", content="z", append=True)
    assert "U+00A0" in edit('y\xa0= "1"', "").text
    assert edit('"nbformat": 4', '"nbformat": 4 ')["replacements"] == 1
    wanted = notebook_of('x = "\\n"\nx += "é"\nlen(y)', 'y = "1"\nprint(y)', indent=indent)
    if indent is None:  # such a list has a space after each comma, which the new one lacks
        wanted = (
            wanted.replace(b'\\n", "x +', b'\\n","x +')
            .replace(b'\\n", "len', b'\\n","len')
            .replace(b'\\n", "print', b'\\n","print')
        )
    wanted = wanted.replace(b'"nbformat": 4', b'"nbformat": 4 ')
    assert server.output("sha256sum <n.ipynb")[:64] == hashlib.sha256(wanted).hexdigest()
